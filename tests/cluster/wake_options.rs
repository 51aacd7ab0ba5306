//! Routes that do not wake, the waiting page, the fallback, schedules and dependencies, on Apps in
//! the cluster and through replicas that do not lead.

use serde_json::{Value, json};

use crate::rig::{Namespace, Release, Replica, Workload, instance};
use crate::support::{Call, eventually, pause, until};

/// Unlike those of [`Workload::new`], its pods have a label of their own.
fn deployment(name: &str, flags: &[&str]) -> Workload {
    let mut workload = Workload::new("Deployment", name, flags);
    workload.0["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
    workload.spec("selector", json!({"matchLabels": {"app": name}}))
}

async fn revision(replica: &Replica, app: &str) -> Value {
    let mut status = replica.status().await;
    let all = status["revisions"].as_array_mut().unwrap();
    all.iter_mut().find(|revision| revision["app"] == app).unwrap().take()
}

async fn leader_and_follower(release: &Release) -> (Replica, Replica) {
    eventually("a leader", async || {
        let mut pods = release.pods().await;
        let leader = pods[0].status().await["replicas"]["leader"].take();
        let leader = pods.remove(pods.iter().position(|pod| leader == pod.name)?);
        Some((leader, pods.pop()?))
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_page_hit_on_a_follower_wakes_an_app_and_its_database_and_monitors_keep_neither_up() {
    let ns = Namespace::for_apps().await;
    let (shop, db) = (deployment("shop", &[]), deployment("db", &["--start-delay", "2s"]));
    // As with a database, the only sign that it is up is an open port.
    let db = db.container("readinessProbe", Value::Null);
    let monitor = json!({
        "hosts": ["shop.test"],
        "headerContains": {"user-agent": ["uptime"]},
        "wake": false,
        "whileAsleep": {"status": 202},
    });
    let scaling = json!({"window": "1s", "scaleToZeroAfter": "1h", "concurrencyLimit": 1});
    let app = (ns.app().set("routes", json!([{"hosts": ["shop.test"]}, monitor])))
        .set("waitingPage", json!({"after": "0s", "html": "<p>{{host}} is {{state}}"}))
        .set("dependsOn", ["db"])
        .set("waitForDependencies", "beforeStart")
        .set("scaling", scaling);
    let db_app = ns.app_named("db").set("scaling.scaleToZeroAfter", "100ms");
    for object in [&shop.0, &db.0, &app.0, &db_app.0] {
        ns.create(object).await;
    }
    let release = Release::install(&ns, json!({"replicaCount": 2})).await;
    let (leader, follower) = leader_and_follower(&release).await;
    let (shop_scales, db_scales) = (ns.history(&shop).await, ns.history(&db).await);
    let ping = |replica: &Replica| replica.get("shop.test", "/").header("user-agent", "Uptime/1");
    for replica in [&leader, &follower] {
        assert_eq!(ping(replica).await.status, 202);
    }
    pause(500).await;
    assert_eq!([shop_scales.scales(), db_scales.scales()], [[0], [0]]);

    let page = follower.get("shop.test", "/").header("accept", "text/html").await;
    assert!(page.text().starts_with("<p>shop.test is starting"), "{page:?}");
    ns.wait_for_scale(&shop, 1).await;
    until("db to be ready", async || revision(&leader, "db").await["ready"] == 1).await;
    // Under the limit, each replica needs the one slot in turn.
    for replica in [&follower, &leader] {
        until("a monitor to reach the pod", async || ping(replica).await.status == 200).await;
    }
    ns.patch(&app.0, json!({"spec": {"scaling": {"scaleToZeroAfter": "2s"}}})).await;
    until("db to sleep", async || {
        for replica in [&follower, &leader] {
            assert!(ping(replica).await.status.is_success());
        }
        ns.scale(&db).await == 0
    })
    .await;
    assert_eq!(revision(&leader, "shop").await["pods"], json!([]));
    assert_eq!([shop_scales.up_to(0).await, db_scales.up_to(0).await], [[0, 1, 0], [0, 1, 0]]);
    assert_eq!(revision(&leader, "db").await["warnings"], json!([]));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_fallback_on_a_schedule_answers_through_the_service_of_an_app_that_is_still_starting() {
    let ns = Namespace::for_apps().await;
    let (shop, spare) = (deployment("shop", &["--ready-after", "1h"]), deployment("spare", &[]));
    let app = ns.app().set("service.name", "shop");
    for object in
        [&shop.0, &spare.0, &app.set("fallback", json!({"app": "spare", "after": "0s"})).0]
    {
        ns.create(object).await;
    }
    let gate = ns.reachable_operator().await.start().await;
    let status = format!("{}/shop", ns.apps());
    until("the missing App to be reported", async || {
        let app = ns.call("GET", &status, Value::Null).await;
        app["status"].to_string().contains("spec.fallback.app: there is no App `spare`")
    })
    .await;

    let always = json!([{"days": ["Mon-Sun"], "timeZone": "Pacific/Auckland", "minScale": 1}]);
    ns.create(&ns.app_named("spare").set("scaling.schedules", always).0).await;
    ns.wait_for_scale(&spare, 1).await;
    ns.wait_for_state("shop", "Asleep").await;
    let service = ns.open_service("shop").await;
    let reply = Call::get(service, "/echo").method("POST").body("order").await;
    assert_eq!(reply.text(), "order");
    assert!(instance(reply).starts_with("spare-"));
    ns.wait_for_scale(&shop, 1).await;

    // The App that closes a cycle keeps its last good version.
    let depend = |on: &str| json!({"spec": {"dependsOn": [on]}});
    ns.patch(&ns.app().0, depend("spare")).await;
    gate.wait_for("spare", |spare| spare.reason.contains("needed by shop")).await;
    ns.patch(&ns.app_named("spare").0, depend("shop")).await;
    gate.wait_for_line("closes a cycle, spare -> shop -> spare").await;
    Call::get(service, "/").await.ok();
}
