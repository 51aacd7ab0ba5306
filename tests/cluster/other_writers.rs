//! wakegate reports other writers of the scale.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::{Namespace, Workload};
use crate::support::pause;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_autoscaler_and_knative_are_named_and_the_workloads_creator_is_not() {
    let shop = Workload::deployment(&[]);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    let alone = gate.revision("shop").await.reason;
    assert!(!alone.contains("also written"), "{alone}");

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"});
    ns.create(&json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "by-cpu"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 3},
    }))
    .await;
    gate.wait_for("shop", |shop| shop.reason.contains("HorizontalPodAutoscaler by-cpu")).await;

    // Kubernetes collects no object whose owner is of a kind that it does not know.
    let owner = json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Revision",
        "name": "shop-00001",
        "uid": "1",
        "controller": true,
    });
    ns.patch(&shop.0, json!({"metadata": {"ownerReferences": [owner]}})).await;
    gate.wait_for("shop", |shop| shop.reason.contains("Knative Revision shop-00001")).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tool_that_restores_the_scale_is_named_and_not_fought() {
    let shop = Workload::deployment(&[]);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.quick_scaling_app().set("scaling.maxScale", 1)).await;

    let (started, mut restored) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(12) {
        if ns.scale(&shop).await != 2 {
            ns.set_scale(&shop, 2).await;
            restored += 1;
        }
        pause(100).await;
    }
    assert!(restored <= 4, "the scale was put back {restored} times");
    gate.wait_for("shop", |shop| shop.reason.contains("also written by someone-else")).await;
}
