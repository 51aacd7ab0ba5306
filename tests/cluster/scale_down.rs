//! A lower scale breaks no request, even of an app that dies the moment it is told to.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::{ApiProxy, Clients, Namespace, OpenRequest, Workload};
use crate::support::{App, Signal, pause, until};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

fn abrupt() -> Workload {
    Workload::deployment(&["--on-sigterm", "exit"])
}

fn at_least(ns: &Namespace, pods: u32) -> App {
    ns.quick_scaling_app().set("scaling.minScale", pods)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_idle_pods_go_and_the_busy_one_stays() {
    let ns = Namespace::with(&abrupt()).await;
    let gate = ns.start(at_least(&ns, 4)).await;
    ns.wait_for_pods(4).await;
    let open = OpenRequest::in_flight(&gate, 1).await;

    gate.rewrite(at_least(&ns, 0));
    let survivor = ns.wait_for_pods(1).await;
    assert_eq!(OpenRequest::finish(open).await, survivor);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn scale_downs_under_load_break_no_request() {
    let ns = Namespace::with(&abrupt()).await;
    let gate = ns.start(at_least(&ns, 1)).await;
    // A POST is never sent twice, so a broken one cannot hide behind a retry.
    let clients = Clients::start(&gate, "POST", 8, &[5, 20, 100, 400, 1500]);
    for _ in 0..3 {
        for pods in [3, 1] {
            gate.rewrite(at_least(&ns, pods));
            ns.wait_for_pods(pods as usize).await;
        }
    }
    clients.finish().await;
    assert_eq!(gate.metric("wakegate_wrong_victims_total", &[]).await, 0.0);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_marked_pod_that_survives_gets_its_own_cost_back() {
    let shop = abrupt().annotate_pods(COST, "7");
    let ns = Namespace::with(&shop).await;
    // Without the permission to write the scale, wakegate marks the pods and none is deleted.
    ns.grant(json!([
        {"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]},
    ]))
    .await;
    ns.set_scale(&shop, 2).await;
    ns.wait_for_pods(2).await;
    let gate = ns.start_as_tenant(at_least(&ns, 1)).await;
    let costs = async || {
        let pods = ns.pods().await;
        let cost = |pod: &serde_json::Value| pod["metadata"]["annotations"][COST].to_string();
        let mut costs: Vec<_> = pods.iter().map(cost).collect();
        costs.sort();
        costs.join(" ").replace('"', "")
    };
    until("a mark", async || costs().await == "-2147483647 7").await;
    gate.wait_for_line("deployments/scale").await;

    gate.rewrite(at_least(&ns, 2));
    until("the mark to go", async || costs().await == "7 7").await;
    for pod in ns.pods().await {
        assert!(!pod["metadata"]["annotations"].to_string().contains("wakegate"), "{pod}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn in_a_rollout_only_the_step_to_zero_is_taken() {
    let shop = abrupt();
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(at_least(&ns, 3)).await;
    ns.wait_for_pods(3).await;
    let history = ns.history(&shop).await;
    // The new pod never turns ready, so the rollout stays where it is.
    ns.patch(&shop.0, Workload::deployment(&["--ready-after", "1h"]).spec("replicas", 3).0).await;
    gate.wait_for("shop", |shop| shop.pods.len() == 4).await;

    gate.rewrite(at_least(&ns, 1));
    gate.wait_for("shop", |shop| shop.reason.contains("until the rollout ends")).await;
    gate.get("shop", "/").await.ok();
    gate.rewrite(at_least(&ns, 0));
    assert_eq!(history.up_to(0).await, [3, 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn nothing_is_scaled_down_during_an_outage_and_requests_go_on() {
    let shop = abrupt();
    let ns = Namespace::with(&shop).await;
    let (api_proxy, setup) = ApiProxy::start(&ns, at_least(&ns, 2)).await;
    let gate = setup.start().await;
    gate.wait_for("shop", |shop| shop.ready == 2).await;

    api_proxy.set_down(true);
    gate.wait_for("shop", |shop| shop.reason.contains("cannot reach the cluster")).await;
    gate.rewrite(at_least(&ns, 0));
    gate.wait_for("shop", |shop| shop.desired == 0 && shop.reason.contains("fresh again")).await;
    gate.get("shop", "/").await.ok();
    gate.admin("/readyz").await.ok();

    api_proxy.set_down(false);
    ns.wait_for_scale(&shop, 0).await;
    gate.wait_for("shop", |shop| shop.pods.is_empty()).await;

    api_proxy.set_down(true);
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.held == 1 && shop.reason.contains("cannot reach")).await;
    pause(500).await;
    api_proxy.set_down(false);
    reply.await.ok();
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_unanswered_write_cannot_land_once_its_pod_is_back_at_work() {
    let shop = abrupt().spec("replicas", 1);
    let ns = Namespace::with(&shop).await;
    let pods = ns.wait_for_pods(1).await;
    let (api_proxy, setup) = ApiProxy::start(&ns, ns.quick_scaling_app()).await;
    api_proxy.withhold_scales();
    let gate = setup.start().await;
    until("a write to zero", async || !api_proxy.withheld().is_empty()).await;

    let open = OpenRequest::in_flight(&gate, 1).await;
    for late in api_proxy.withheld() {
        let answer = ns.client.send(late.map(Into::into)).await.unwrap();
        assert_eq!(answer.status(), 409);
    }
    assert_eq!(OpenRequest::finish(open).await, pods);

    // The fence leaves no field manager on the workload once the scale has changed.
    ns.set_scale(&shop, 2).await;
    let shop = ns.try_get(&ns.path_of(&shop.0)).await.unwrap();
    let mut entries = shop["metadata"]["managedFields"].as_array().unwrap().iter();
    assert!(entries.all(|entry| !entry["manager"].to_string().contains("wakegate")), "{shop}");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_scale_down_that_was_decided_before_a_freeze_is_not_carried_out_after_it() {
    let shop = abrupt().spec("replicas", 2);
    let ns = Namespace::with(&shop).await;
    ns.wait_for_pods(2).await;
    let (api_proxy, setup) = ApiProxy::start(&ns, at_least(&ns, 1)).await;
    api_proxy.withhold_scales();
    let mut gate = setup.start().await;
    let is_marked = |pod: &serde_json::Value| pod["metadata"]["annotations"][COST].is_string();
    until("a mark", async || ns.pods().await.iter().any(is_marked)).await;
    // The scale-down is now in the pause between marking the pods and writing the scale.
    pause(200).await;
    gate.signal(Signal::STOP);
    gate.rewrite(at_least(&ns, 2));
    pause(8500).await;
    api_proxy.take_calls();
    gate.signal(Signal::CONT);

    // A new scale-down would begin by marking the pods again.
    gate.wait_for("shop", |shop| shop.desired == 2).await;
    pause(500).await;
    let calls = api_proxy.take_calls();
    let first = calls.iter().find(|call| call.starts_with("PATCH"));
    assert!(
        first.is_none_or(|call| !call.contains("/scale") || !call.ends_with("=wakegate")),
        "{calls:#?}"
    );
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn pods_that_nobody_visits_go_after_the_idle_time_and_no_sooner() {
    let shop = abrupt().spec("replicas", 2);
    let ns = Namespace::with(&shop).await;
    ns.wait_for_pods(2).await;
    let idle_time = Duration::from_secs(4);

    let found = Instant::now();
    let gate = ns.start(ns.app().set("scaling.scaleToZeroAfter", "4s")).await;
    ns.wait_for_scale(&shop, 0).await;
    assert!(found.elapsed() >= idle_time);
    gate.wait_for("shop", |shop| shop.pods.is_empty()).await;

    let raised = Instant::now();
    ns.set_scale(&shop, 2).await;
    ns.wait_for_scale(&shop, 0).await;
    assert!(raised.elapsed() >= idle_time);
}
