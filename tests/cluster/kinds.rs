//! Workloads other than Deployments.

use serde_json::json;

use crate::rig::{Namespace, OpenRequest, Workload, instance};
use crate::support::{App, pause, until};

fn app(ns: &Namespace, kind: &str) -> App {
    ns.quick_scaling_app().revision("workload.kind", kind)
}

fn stateful_set() -> Workload {
    Workload::new("StatefulSet", "shop", &["--on-sigterm", "exit"])
        .spec("podManagementPolicy", "Parallel")
}

fn owned_by(Workload(owner): &Workload, mut workload: Workload) -> Workload {
    workload.0["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
    }]);
    workload
}

fn deleting_claims() -> Workload {
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    });
    stateful_set()
        .spec("replicas", 2)
        .spec("volumeClaimTemplates", [claim])
        .spec("persistentVolumeClaimRetentionPolicy", json!({"whenScaled": "Delete"}))
}

async fn define_herds(ns: &Namespace, group: &str) {
    let scale = json!({
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".status.pods",
    });
    let version = json!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "subresources": {"scale": scale},
    });
    let names = json!({"kind": "Herd", "plural": "herds"});
    let definition = json!({
        "metadata": {"name": format!("herds.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    });
    ns.create_global("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_replica_set_wakes_and_sleeps() {
    let shop = Workload::new("ReplicaSet", "shop", &[]);
    let ns = Namespace::with(&shop).await;
    let history = ns.history(&shop).await;
    let gate = ns.start(app(&ns, "ReplicaSet")).await;
    gate.get("shop", "/").await.ok();
    assert_eq!(history.up_to(0).await, [0, 1, 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_stateful_set_drains_from_its_top_ordinal_and_wakes_again_under_the_same_name() {
    let shop = stateful_set().spec("ordinals", json!({"start": 9}));
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(app(&ns, "StatefulSet").set("scaling.minScale", 3)).await;
    gate.wait_for("shop", |shop| shop.ready == 3).await;
    let open = OpenRequest::in_flight(&gate, 3).await;

    gate.rewrite(app(&ns, "StatefulSet").set("scaling.minScale", 1));
    gate.wait_for("shop", |shop| {
        shop.desired == 1 && shop.pods.iter().filter(|pod| pod.state == "draining").count() == 2
    })
    .await;
    for _ in 0..5 {
        assert_eq!(instance(gate.get("shop", "/").await), "shop-9");
    }
    assert_eq!(ns.scale(&shop).await, 3);
    assert_eq!(OpenRequest::finish(open).await, ["shop-10", "shop-11", "shop-9"]);
    assert_eq!(ns.wait_for_pods(1).await, ["shop-9"]);

    gate.rewrite(app(&ns, "StatefulSet"));
    ns.wait_for_scale(&shop, 0).await;
    assert_eq!(instance(gate.post("shop", "/", "once").await), "shop-9");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_scale_down_that_would_delete_volume_claims_needs_consent() {
    let shop = deleting_claims();
    let ns = Namespace::with(&shop).await;
    // The claims may find no volume here, and the pods never start.
    let app = app(&ns, "StatefulSet").set("scaling.maxScale", 1);
    let gate = ns.start(&app).await;
    gate.wait_for("shop", |shop| shop.reason.contains("would delete the volume claims")).await;
    pause(2000).await;
    assert_eq!(ns.scale(&shop).await, 2);

    gate.rewrite(app.revision("workload.allowClaimDeletion", true));
    until("a lower scale", async || ns.scale(&shop).await < 2).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_custom_kind_is_found_late_explained_while_incomplete_and_then_scaled() {
    let ns = Namespace::new().await;
    let group = format!("{}.example.com", ns.name);
    let api_version = format!("{group}/v1");
    let gate = ns.start(app(&ns, "Herd").revision("workload.apiVersion", &api_version)).await;
    let reply = gate.get("shop", "/").spawn();
    let says = async |text: &str| gate.wait_for("shop", |shop| shop.reason.contains(text)).await;
    says("install its CustomResourceDefinition").await;

    define_herds(&ns, &group).await;
    says("Herd shop does not exist").await;

    let herd = json!({"apiVersion": api_version, "kind": "Herd", "metadata": {"name": "shop"}});
    let herd = Workload(ns.create(&herd).await);
    says("give its replicas field a value").await;
    ns.patch(&herd.0, json!({"spec": {"size": 0}})).await;
    says("labelSelectorPath").await;
    ns.patch(&herd.0, json!({"status": {"pods": "app in (shop),!retired"}})).await;

    // The test plays the kind's controller, which runs its pods through a Deployment.
    ns.wait_for_scale(&herd, 1).await;
    let deployment = owned_by(&herd, Workload::new("Deployment", "herd", &[]).spec("replicas", 1));
    ns.create(&deployment.0).await;
    assert!(instance(reply.await).starts_with("herd-"));
    ns.wait_for_scale(&herd, 0).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_volume_claims_behind_a_custom_kind_are_kept_too() {
    let ns = Namespace::new().await;
    let group = format!("{}.example.com", ns.name);
    let api_version = format!("{group}/v1");
    define_herds(&ns, &group).await;
    let app = app(&ns, "Herd").revision("workload.apiVersion", &api_version);
    let gate = ns.start(app.clone().set("scaling.minScale", 2)).await;
    gate.wait_for("shop", |shop| shop.reason.contains("Herd shop does not exist")).await;

    let herd = json!({
        "apiVersion": api_version,
        "kind": "Herd",
        "metadata": {"name": "shop"},
        "spec": {"size": 2},
        "status": {"pods": "app=shop"},
    });
    let herd = Workload(ns.create(&herd).await);
    let set = owned_by(&herd, deleting_claims());
    ns.create(&set.0).await;
    gate.wait_for("shop", |shop| shop.pods.len() == 2).await;

    gate.rewrite(app.set("scaling.maxScale", 1));
    gate.wait_for("shop", |shop| shop.reason.contains("would delete the volume claims")).await;
    assert_eq!(ns.scale(&herd).await, 2);

    // With no pod to lead to it, the StatefulSet would delete its claims all the same.
    let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
    ns.call("POST", &ns.path("v1", "ResourceQuota"), quota).await;
    until("the pods to stay away", async || {
        ns.call("DELETE", &ns.path("v1", "Pod"), json!(null)).await;
        gate.revision("shop").await.pods.is_empty()
    })
    .await;
    pause(4000).await;
    assert_eq!(ns.scale(&herd).await, 2);

    let retain = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}});
    ns.patch(&set.0, json!({"spec": retain})).await;
    until("a lower scale", async || ns.scale(&herd).await < 2).await;
}
