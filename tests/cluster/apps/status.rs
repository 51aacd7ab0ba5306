//! What an App's status and Events say, and how seldom they are written.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::assert_ready;
use crate::rig::{ApiProxy, Namespace, Workload, operator};
use crate::support::{pause, until};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_app_is_ready_asleep_and_awake_and_its_wake_and_sleep_are_events() {
    let ns = Namespace::for_apps().await;
    let gate = ns.operator().start().await;
    let app = ns.routed_app("shop");
    ns.create(&app.0).await;
    let missing = ns.wait_for_state("shop", "WorkloadUnusable").await;
    assert_ready(&missing, "False", "Deployment shop does not exist");

    ns.create(&Workload::deployment(&[]).0).await;
    let asleep = ns.wait_for_state("shop", "Asleep").await;
    assert_ready(&asleep, "True", "asleep until a request comes");
    gate.get("shop", "/").await.ok();
    let awake = ns.wait_for_state("shop", "Awake").await;
    assert_ready(&awake, "True", "1 pod");
    let revision = &awake["revisions"][0];
    assert_eq!(
        json!([revision["name"], revision["desired"], revision["ready"]]),
        json!(["v1", 1, 1])
    );

    ns.patch(&app.0, json!({"spec": {"scaling": {"scaleToZeroAfter": "1s"}}})).await;
    let again = ns.wait_for_state("shop", "Asleep").await;
    assert_eq!(again["observedGeneration"], 2);
    let since = |status: &Value| status["conditions"][0]["lastTransitionTime"].clone();
    assert_eq!(since(&again), since(&asleep));
    assert_eq!(ns.events("shop", 3).await, ["WorkloadUnusable", "Woke", "Slept"]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_table_explains_a_broken_image_and_bad_apps_leave_their_neighbour_alone() {
    let ns = Namespace::for_apps().await;
    let broken = Workload::new("Deployment", "broken", &[]).container("image", "test.local/none:1");
    ns.create(&broken.container("imagePullPolicy", "Never").0).await;
    ns.create(&Workload::deployment(&[]).0).await;
    let endless = ns.routed_app("endless").set("hold.timeout", "999weeks");
    for app in [ns.routed_app("broken"), endless, ns.routed_app("shop")] {
        ns.create(&app.0).await;
    }
    let gate = ns.operator().start().await;
    ns.create(&ns.routed_app("twin").revision("workload.name", "shop").0).await;
    let (failed, served) =
        tokio::join!(gate.get("broken", "/").spawn(), gate.get("shop", "/").spawn());
    assert_eq!([failed.status, served.status], [503, 200]);

    let expected = [
        ("broken", "False", "FailedStart", "image pull failed"),
        ("endless", "False", "Invalid", "spec.hold.timeout: `999weeks` is longer than a year"),
        ("shop", "True", "Awake", "1 pod"),
        ("twin", "False", "Conflict", "Deployment shop is already scaled by"),
    ];
    for (name, _, state, _) in expected {
        ns.wait_for_state(name, state).await;
    }
    let get = http::Request::get(ns.apps())
        .header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let table: Value = ns.client.request(get.body(Vec::new()).unwrap()).await.unwrap();
    for (index, (name, ready, state, text)) in expected.into_iter().enumerate() {
        let cells = table["rows"][index]["cells"].as_array().unwrap();
        assert_eq!(cells[..3], [name, ready, state]);
        assert!(cells.last().unwrap().as_str().unwrap().contains(text), "{cells:?}");
    }
    assert_eq!(ns.events("broken", 2).await, ["Woke", "FailedStart"]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_initial_scale_is_for_a_new_template_and_not_for_a_restart() {
    let (ns, shop) = (Namespace::for_apps().await, Workload::deployment(&[]));
    ns.create(&shop.0).await;
    let history = ns.history(&shop).await;
    ns.create(&ns.quick_scaling_app().set("scaling.initialScale", 1).0).await;
    let gate = ns.operator().start().await;
    assert_eq!(history.up_to(0).await, [0, 1, 0]);
    let status = ns.wait_for_state("shop", "Asleep").await;
    assert!(status["revisions"][0]["initializedTemplate"].is_string(), "{status:#}");
    drop(gate);

    let gate = ns.operator().start().await;
    pause(500).await;
    assert_eq!((gate.revision("shop").await.desired, history.scales()), (0, vec![0, 1, 0]));
    ns.patch(&shop.0, Workload::new_template()).await;
    ns.wait_for_scale(&shop, 1).await;
}

/// WAKEGATE_TEST_APPS sets the number of Apps.
#[tokio::test]
#[ignore = "needs a cluster"]
async fn sleeping_apps_cost_one_write_each_and_none_at_rest_on_a_restart_or_after_an_outage() {
    let count = std::env::var("WAKEGATE_TEST_APPS").map_or(40, |count| count.parse().unwrap());
    let ns = Namespace::for_apps().await;
    let create = async |number: usize| {
        let name = format!("app-{number}");
        ns.create(&Workload::new("ReplicaSet", &name, &[]).0).await;
        ns.create(&ns.routed_app(&name).revision("workload.kind", "ReplicaSet").0).await;
    };
    futures_util::stream::iter(0..count).for_each_concurrent(8, create).await;
    let (api_proxy, kubeconfig) = ApiProxy::listen(&ns).await;
    let writes =
        || api_proxy.take_calls().into_iter().filter(|call| !call.starts_with("GET ")).count();
    let gate = operator(&[&ns], &kubeconfig).start().await;
    ns.wait_for_state(&format!("app-{}", count - 1), "Asleep").await;
    let is_asleep = |app: &Value| app["status"]["conditions"][0]["reason"] == "Asleep";
    until("every status", async || ns.items(&ns.apps()).await.iter().all(is_asleep)).await;
    pause(1000).await;
    assert_eq!(writes(), count);
    drop(gate);

    let gate = operator(&[&ns], &kubeconfig).start().await;
    assert_eq!(gate.status().await["revisions"].as_array().unwrap().len(), count);
    api_proxy.set_down(true);
    gate.wait_for("app-0", |app| app.reason.contains("cannot reach the cluster")).await;
    assert_eq!(gate.admin("/readyz").await.status, 200);
    api_proxy.set_down(false);
    gate.wait_for("app-0", |app| app.warnings.is_empty()).await;
    pause(1500).await;
    assert_eq!(writes(), 0);
}
