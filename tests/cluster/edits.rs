//! What an edit to an App does to its workloads.

use serde_json::json;

use crate::rig::{Namespace, OpenRequest, Workload, instance};
use crate::support::{App, pause, until};

/// A second Deployment, with pods of its own.
fn other() -> Workload {
    let mut other = Workload::new("Deployment", "other", &[]);
    let labels = json!({"app": "other"});
    other.0["spec"]["template"]["metadata"]["labels"] = labels.clone();
    other.spec("selector", json!({"matchLabels": labels}))
}

/// Its pods break their requests when they are deleted.
fn abrupt() -> Workload {
    Workload::deployment(&["--on-sigterm", "exit"])
}

/// The App `heir`, in front of the Deployment `shop`.
fn heir(ns: &Namespace) -> App {
    let mut heir = ns.quick_scaling_app();
    heir.0["metadata"]["name"] = "heir".into();
    heir
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_new_name_and_a_new_probe_keep_the_pod() {
    let shop = abrupt();
    let ns = Namespace::with(&shop).await;
    let history = ns.history(&shop).await;
    let gate = ns.start(ns.app()).await;
    let open = OpenRequest::in_flight(&gate, 1).await;

    gate.rewrite(ns.app().revision("name", "v2").revision("readiness.path", "/healthz"));
    gate.wait_for("shop/v2", |v2| v2.ready == 1 && v2.in_flight == 1).await;
    let pod = instance(gate.get("shop", "/").await);
    assert_eq!(OpenRequest::finish(open).await, [pod]);
    pause(2000).await;
    assert_eq!(history.scales(), [0, 1]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_workload_that_is_replaced_is_drained_and_scaled_to_zero() {
    for revision in ["v1", "v2"] {
        let (shop, other) = (abrupt(), other());
        let ns = Namespace::with(&shop).await;
        ns.create(&other.0).await;
        let gate = ns.start(ns.app()).await;
        let open = OpenRequest::in_flight(&gate, 1).await;

        gate.rewrite(ns.app().revision("name", revision).revision("workload.name", "other"));
        gate.wait_for_line("reloaded").await;
        assert!(instance(gate.get("shop", "/").await).starts_with("other-"));
        assert_eq!(ns.scale(&shop).await, 1);
        OpenRequest::finish(open).await;
        ns.wait_for_scale(&shop, 0).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_workload_that_passes_to_another_app_keeps_its_pod_while_it_has_requests() {
    let shop = abrupt();
    let ns = Namespace::with(&shop).await;
    ns.create(&other().0).await;
    let history = ns.history(&shop).await;
    let gate = ns.start(ns.app()).await;
    let open = OpenRequest::in_flight(&gate, 1).await;

    // The heir sees no traffic, and wants zero after two seconds.
    gate.rewrite(format!("{}{}", heir(&ns), ns.app().revision("workload.name", "other")));
    gate.wait_for("heir", |heir| heir.ready == 1 && heir.desired == 0).await;
    pause(1500).await;
    assert_eq!(history.scales(), [0, 1]);
    OpenRequest::finish(open).await;
    assert_eq!(history.up_to(0).await, [0, 1, 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_hard_limit_holds_while_a_workload_passes_to_another_app() {
    let ns = Namespace::with(&abrupt()).await;
    let scaling = json!({"concurrencyLimit": 1, "maxScale": 1});
    let gate = ns.start(ns.app().set("scaling", &scaling)).await;
    let open = OpenRequest::in_flight(&gate, 1).await;

    gate.rewrite(heir(&ns).set("scaling", &scaling));
    gate.wait_for("heir", |heir| heir.ready == 1).await;
    let reply = gate.get("heir", "/?sleep=1ms").spawn();
    gate.wait_for("heir", |heir| heir.held == 1).await;
    pause(500).await;
    OpenRequest::finish(open).await;
    assert_eq!(reply.await.ok().header("x-sample-concurrency"), "1");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn deleting_an_app_leaves_its_workload_as_it_is() {
    let shop = abrupt();
    let ns = Namespace::with(&shop).await;
    let bystander = App::sample("blog", &[]);
    let gate = ns.start(format!("{}{bystander}", ns.quick_scaling_app())).await;
    let open = OpenRequest::in_flight(&gate, 1).await;

    gate.rewrite(bystander);
    gate.wait_for("shop", |shop| shop.reason.contains("deleted")).await;
    OpenRequest::finish(open).await;
    until("the App to go", async || gate.find("shop").await.is_none()).await;
    pause(3000).await;
    assert_eq!(ns.scale(&shop).await, 1);
}
