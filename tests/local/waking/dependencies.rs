//! Apps that wake with another.

use std::net::SocketAddr;

use serde_json::json;
use tokio::net::TcpStream;

use super::{break_start, gated, has_never_woken, is_asleep, is_starting, let_start};
use crate::support::{App, BINARY, Pod, Wakegate, channel, pause, until};

fn brisk(app: App) -> App {
    app.set("scaling.scaleToZeroAfter", "100ms")
}

/// Below the ports that the kernel and wakegate give out.
fn free_address() -> SocketAddr {
    let mut addresses =
        (0..).map(|_| SocketAddr::from(([127, 0, 0, 1], fastrand::u16(3000..9000))));
    addresses.find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap()
}

/// shop depends on api, and api on db.
fn chain(shop: App) -> String {
    let (shop, api) = (shop.set("dependsOn", ["api"]), gated("api").set("dependsOn", ["db"]));
    [shop, api, gated("db"), gated("other")].map(|app| brisk(app).to_string()).concat()
}

#[tokio::test]
async fn a_chain_starts_side_by_side_stays_up_and_sleeps_from_the_top() {
    // Like a server that takes its time to stop, it has a pod for as long as the test says.
    let script = "\"$0\" sample & trap '' TERM; until [ -e shop.stop ]; do sleep 0.02; done";
    let shop = App::command("shop", &["sh", "-c", script, BINARY]);
    let gate = Wakegate::start(chain(shop.revision("process.stopTimeout", "5m"))).await;
    assert!(has_never_woken(&gate.revision("db").await));
    gate.get("shop", "/").await.ok();
    // Neither can be ready, so neither has waited for the other.
    let api = gate.wait_for("api", is_starting).await;
    assert!(api.reason.ends_with("needed by shop"), "{api:?}");
    gate.wait_for("db", is_starting).await;
    for name in ["api", "db"] {
        let_start(&gate, name);
        gate.wait_for(name, |app| app.ready == 1).await;
    }

    gate.wait_for("shop", |shop| shop.pods[0].state == "terminating").await;
    pause(1200).await;
    assert_eq!((gate.revision("api").await.ready, gate.revision("db").await.ready), (1, 1));
    std::fs::write(gate.path("shop.stop"), "").unwrap();
    gate.wait_for("db", |db| db.desired == 0).await;
    assert!(is_asleep(&gate.revision("shop").await) && is_asleep(&gate.revision("api").await));
    assert!(has_never_woken(&gate.revision("other").await));
}

#[tokio::test]
async fn a_dependency_does_not_wake_its_dependant_and_is_let_go_by_an_edit() {
    let db = || brisk(App::sample("db", &[]));
    let shop = || App::sample("shop", &[]);
    let gate = Wakegate::start(format!("{}{}", shop().set("dependsOn", ["db"]), db())).await;
    gate.get("db", "/").await.ok();
    gate.wait_for("db", is_asleep).await;
    assert!(has_never_woken(&gate.revision("shop").await));
    gate.get("shop", "/").await.ok();
    gate.wait_for("db", |db| db.ready == 1).await;
    gate.rewrite(format!("{}{}", shop(), db()));
    gate.wait_for("db", is_asleep).await;
    assert_eq!(gate.revision("shop").await.ready, 1);
}

#[tokio::test]
async fn requests_can_wait_for_every_dependency_while_all_start_together() {
    let shop = App::sample("shop", &[]).set("waitForDependencies", "beforeRequests");
    let gate = Wakegate::start(chain(shop)).await;
    let_start(&gate, "api");
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for_line("[shop-v1-1] sample app listening").await;
    gate.wait_for("api", |api| api.ready == 1).await;
    pause(500).await;
    let shop = gate.revision("shop").await;
    assert!(shop.held == 1 && shop.reason.contains("waiting for api"), "{shop:?}");
    let_start(&gate, "db");
    reply.await.ok();
}

#[tokio::test]
async fn a_start_can_wait_for_its_dependencies_and_fails_with_them() {
    let shop = App::sample("shop", &[]).set("waitForDependencies", "beforeStart");
    let apps = chain(shop).replace("100ms", "1m");
    let gate = Wakegate::start(apps).await;
    let_start(&gate, "api");
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("db", is_starting).await;
    break_start(&gate, "db");
    assert_eq!(reply.await.text(), "the app failed to start\n");
    let shop = gate.wait_for("shop", |shop| shop.reason.contains("fails to start")).await;
    assert!(shop.pods.is_empty() && !gate.output().contains("shop-v1"), "{shop:?}");

    let_start(&gate, "db");
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    gate.get("shop", "/").await.ok();
}

#[tokio::test]
async fn a_dependency_needs_no_route_and_can_keep_to_a_port_that_its_dependant_knows() {
    let address = free_address();
    let db =
        App::sample("db", &[]).set("routes", json!([])).revision("process.port", address.port());
    let shop = App::sample("shop", &[]).set("waitForDependencies", "beforeStart");
    let gate = Wakegate::start(format!("{}{db}", shop.set("dependsOn", ["db"]))).await;
    assert_eq!(gate.get("db", "/").await.status, 404);
    gate.get("shop", "/").await.ok();
    TcpStream::connect(address).await.unwrap();
    assert_eq!(crate::support::Call::get(address, "/stats").await.json()["requests"], 0);
}

#[tokio::test]
async fn whatever_has_a_fixed_port_already_is_not_taken_for_the_program() {
    let squatter = Pod::start();
    let port = squatter.to_string().parse::<SocketAddr>().unwrap().port();
    let gate = Wakegate::start(App::sample("db", &[]).revision("process.port", port)).await;
    assert_eq!((gate.get("db", "/").await.status.as_u16(), squatter.requests()), (503, 0));
    gate.wait_for_line(&format!("port {port} is in use")).await;
}

#[tokio::test]
async fn an_edit_that_closes_a_cycle_is_refused_and_an_unknown_name_holds_nothing_up() {
    let shop = App::sample("shop", &[]).set("dependsOn", ["db", "cahce"]);
    let shop = brisk(shop.set("waitForDependencies", "beforeStart"));
    let (db, cache) = (brisk(App::sample("db", &[])), App::sample("cache", &[]));
    let gate = Wakegate::start(format!("{shop}{db}{cache}")).await;
    let line = gate.wait_for_line("spec.dependsOn[1]: there is no App `cahce`").await;
    assert!(line.contains("did you mean `cache`?"), "{line}");
    gate.rewrite(format!("{shop}{}{cache}", db.set("dependsOn", ["shop"])));
    until("the refusal", async || {
        gate.status().await["problems"].to_string().contains("closes a cycle, db -> shop -> db")
    })
    .await;
    gate.get("shop", "/").await.ok();
    gate.wait_for("db", |db| is_asleep(db) && !has_never_woken(db)).await;
}

#[tokio::test]
async fn an_edit_to_a_dependency_with_a_fixed_port_fails_no_request() {
    let db = App::sample("db", &[]).revision("process.port", free_address().port());
    let shop = App::sample("shop", &[]).set("waitForDependencies", "beforeRequests");
    let shop = shop.set("dependsOn", ["db"]);
    let gate = Wakegate::start(format!("{shop}{db}")).await;
    gate.get("shop", "/").await.ok();
    let (querying, body) = channel();
    let query = gate.post("db", "/", "").stream(body).spawn();
    gate.wait_for("db", |db| db.in_flight == 1).await;

    gate.rewrite(format!("{shop}{}", db.revision("process.env.EDITED", "yes")));
    gate.wait_for("shop", |shop| shop.reason.contains("waiting for db")).await;
    let reply = gate.get("shop", "/").spawn();
    until("a third try", async || gate.log().matches("is in use; stop").count() >= 3).await;
    drop(querying);
    query.await.ok();
    reply.await.ok();
}

#[tokio::test]
async fn a_process_that_an_edit_replaces_frees_its_port_although_its_app_is_blocked() {
    let tls = json!({"certFile": "missing.crt", "keyFile": "missing.key"});
    let routes = json!([{"hosts": ["db.localhost"]}, {"hosts": ["tls.localhost"], "tls": tls}]);
    let db = App::sample("db", &[]).revision("process.port", free_address().port());
    let db = db.set("routes", routes);
    let gate = Wakegate::start(&db).await;
    gate.get("db", "/").await.ok();
    gate.wait_for("db", |db| db.reason.contains("no scale-down while")).await;

    gate.rewrite(db.revision("process.env.EDITED", "yes"));
    gate.wait_for_line("reloaded").await;
    gate.get("db", "/").await.ok();
    gate.wait_for("db", |db| db.pods.len() == 1 && db.ready == 1).await;
}
