//! Faults that Knative's users have reported, each set up with Knative's own annotations.

use serde_json::json;

use crate::rig::{ApiProxy, Clients, Namespace, OpenRequest, Workload};
use crate::support::pause;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn min_scale_holds_at_start_after_a_restart_and_after_someone_writes_zero() {
    let shop = Workload::deployment(&[]).knative(&[("minScale", "1")]);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    ns.wait_for_scale(&shop, 1).await;

    drop(gate);
    ns.set_scale(&shop, 0).await;
    let gate = ns.start(ns.app()).await;
    ns.wait_for_scale(&shop, 1).await;

    for _ in 0..3 {
        ns.set_scale(&shop, 0).await;
        ns.wait_for_scale(&shop, 1).await;
    }
    gate.wait_for("shop", |shop| shop.ready == 1 && shop.reason.contains("minScale")).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn min_scale_holds_when_the_watches_miss_the_change() {
    let shop = Workload::deployment(&[]).knative(&[("minScale", "1")]);
    let ns = Namespace::with(&shop).await;
    let (api_proxy, setup) = ApiProxy::start(&ns, ns.app()).await;
    let gate = setup.start().await;
    ns.wait_for_pods(1).await;
    gate.wait_for("shop", |shop| shop.ready == 1).await;

    // No event about the workload or its pods arrives ever again.
    api_proxy.lose_events_with(Some(&ns.name));
    ns.set_scale(&shop, 0).await;
    ns.wait_for_scale(&shop, 1).await;
    assert!(api_proxy.events_lost() > 0);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_pod_that_the_watch_missed_is_found() {
    let ns = Namespace::with(&Workload::deployment(&[])).await;
    let (api_proxy, setup) = ApiProxy::start(&ns, ns.app()).await;
    let gate = setup.start().await;
    api_proxy.lose_events_with(Some(r#""kind":"Pod""#));
    gate.get("shop", "/").await.ok();
    assert!(api_proxy.events_lost() > 0);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_trickle_keeps_the_activation_scale_and_an_eviction_loses_no_request() {
    let shop = Workload::deployment(&[]).knative(&[("activation-scale", "2"), ("window", "6s")]);
    let ns = Namespace::with(&shop).await;
    ns.create(&json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "shop"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "shop"}}},
    }))
    .await;
    let history = ns.history(&shop).await;
    let gate = ns.start(ns.app()).await;
    // The load lasts longer than the window, so that the average includes nothing from before it.
    for _ in 0..5 {
        gate.get("shop", "/").await.ok();
        pause(2000).await;
    }

    let evicted = ns.wait_for_pods(2).await.remove(0);
    let clients = Clients::start(&gate, "GET", 8, &[5, 50, 700]);
    gate.wait_for("shop", |shop| shop.pods.iter().all(|pod| pod.in_flight > 0)).await;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}});
    ns.call("POST", &format!("{}/{evicted}/eviction", ns.path("v1", "Pod")), eviction).await;
    gate.wait_for("shop", |shop| shop.ready == 2 && shop.pods.iter().all(|p| p.name != evicted))
        .await;
    clients.finish().await;
    assert_eq!(history.scales(), [0, 2]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_initial_scale_falls_to_zero_in_one_step_every_time() {
    let settings = [("activation-scale", "2"), ("initial-scale", "2"), ("window", "6s")];
    let shop = Workload::deployment(&[]).knative(&settings);
    let ns = Namespace::with(&shop).await;
    let history = ns.history(&shop).await;
    // The wait is longer than the window, after which the average load is zero.
    let gate = ns.start(ns.app().set("scaling.scaleToZeroAfter", "8s")).await;
    assert_eq!(history.up_to(0).await, [0, 2, 0]);

    gate.get("shop", "/").await.ok();
    history.up_to(2).await;
    assert_eq!(history.up_to(0).await, [0, 2, 0, 2, 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_burst_spreads_and_the_long_requests_after_it_keep_their_pods() {
    let settings = [("target", "1"), ("target-utilization-percentage", "100"), ("window", "6s")];
    let shop = Workload::deployment(&["--on-sigterm", "exit"]).knative(&settings);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app().set("hold.activationWait", "1m")).await;
    assert_eq!(OpenRequest::finish(OpenRequest::in_flight(&gate, 7).await).await.len(), 7);

    let history = ns.history(&shop).await;
    // This pause brings the average below five.
    pause(2000).await;
    let long = OpenRequest::in_flight(&gate, 5).await;
    history.up_to(5).await;
    pause(6000).await;
    let scales = history.scales();
    assert!(scales.iter().all(|scale| *scale >= 5), "{scales:?}");
    assert_eq!(OpenRequest::finish(long).await.len(), 5);
}
