//! A problem is reported with its cause and its remedy, and the report ends when it is fixed.

use serde_json::json;

use crate::rig::{Namespace, Workload, install};
use crate::support::{App, Pod, Setup, Wakegate, kubeconfig_for};

async fn says(gate: &Wakegate, app: &str, cause: &str, remedy: &str) {
    let reason = gate.wait_for(app, |revision| revision.reason.contains(cause)).await.reason;
    assert!(reason.contains(remedy), "{reason}");
}

fn app_without_a_cluster() -> App {
    App::new("shop", json!({"revisions": [{"name": "v1", "workload": {"name": "shop"}}]}))
}

#[tokio::test]
async fn an_unreachable_cluster() {
    let closed = Pod::closed();
    let gate = install(app_without_a_cluster(), &kubeconfig_for(&closed)).listening().await;
    let cause = format!("cannot reach the cluster at http://{closed}/: Connection refused");
    says(&gate, "shop", &cause, "check that it is up").await;
    gate.wait_for_line(&cause).await;
}

#[tokio::test]
async fn no_kubeconfig() {
    let gate = Setup::manifest(app_without_a_cluster()).listening().await;
    says(&gate, "shop", "/nonexistent/kubeconfig", "point KUBECONFIG at").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_missing_workload_and_kinds_that_cannot_be_scaled() {
    let ns = Namespace::new().await;
    let typo = ns.app_named("typo").revision("workload.kind", "Deploymint");
    let daemon = ns.app_named("daemon").revision("workload.kind", "DaemonSet");
    let secret = ns
        .app_named("secret")
        .revision("workload.kind", "Secret")
        .revision("workload.apiVersion", "v1");
    let gate = ns.start(format!("{}{typo}{daemon}{secret}", ns.app())).await;
    says(&gate, "secret", "has no scale subresource", "use a Deployment").await;
    says(&gate, "typo", "has no kind Deploymint in apps/v1", "correct the workload's kind").await;
    says(&gate, "daemon", "has no scale subresource", "use a Deployment").await;
    says(&gate, "shop", "Deployment shop does not exist", "create it").await;

    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.held == 1).await;
    ns.create(&Workload::deployment(&[]).0).await;
    reply.await.ok();
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn missing_rights_and_then_the_least_rights_in_one_namespace() {
    let shop = Workload::deployment(&[]);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start_as_tenant(ns.quick_scaling_app()).await;
    let cause = format!(r#""deployments" in API group "apps" in the namespace "{}""#, ns.name);
    says(&gate, "shop", &cause, "grant that right in a Role").await;

    let reply = gate.get("shop", "/").spawn();
    ns.grant(json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]},
        {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list", "watch"]},
        {"apiGroups": ["apps"], "resources": ["deployments/scale"], "verbs": ["get", "patch"]},
    ]))
    .await;
    reply.await.ok();
    ns.wait_for_scale(&shop, 0).await;
}

/// Waits until a request for `workload` has been rejected, and returns the reason.
async fn failed_start(ns: &Namespace, workload: &Workload) -> (Wakegate, String) {
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/").await;
    assert_eq!(reply.status, 503);
    assert!(!reply.header("retry-after").is_empty());
    assert_eq!(ns.scale(workload).await, 1);
    let reason = gate.revision("shop").await.reason;
    (gate, reason)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_crash_loop_is_answered_and_a_mended_app_serves_again() {
    let shop = Workload::deployment(&["--no-such-flag"]);
    let ns = Namespace::with(&shop).await;
    let (gate, reason) = failed_start(&ns, &shop).await;
    assert!(reason.contains("crash loop: container app exited with code 2"), "{reason}");

    assert_eq!(reason.matches("exited").count(), 1, "{reason}");

    // The old pod goes on crashing while the new one starts, and requests wait for the new one.
    let mended = Workload::deployment(&["--ready-after", "3s"]).spec("replicas", 1);
    ns.patch(&shop.0, mended.0).await;
    gate.wait_for("shop", |shop| shop.pods.len() == 2 || shop.ready == 1).await;
    gate.get("shop", "/").await.ok();
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_stateful_sets_pod_that_misses_its_fix_is_named() {
    let shop = Workload::new("StatefulSet", "shop", &["--no-such-flag"]);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app().revision("workload.kind", "StatefulSet")).await;
    assert_eq!(gate.get("shop", "/").await.status, 503);
    ns.patch(&shop.0, Workload::new("StatefulSet", "shop", &[]).spec("replicas", 1).0).await;
    says(&gate, "shop", "pod shop-0 still has an older template", "delete it").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_missing_image_is_answered() {
    let shop = Workload::deployment(&[]).container("image", "test.local/missing:1");
    let shop = shop.container("imagePullPolicy", "Never");
    let (_, reason) = failed_start(&Namespace::with(&shop).await, &shop).await;
    assert!(reason.contains("0 of 1 ready: image pull failed"), "{reason}");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_unschedulable_pod_is_explained_while_requests_wait() {
    let shop = Workload::deployment(&[]).pod("nodeSelector", json!({"example.com/none": "x"}));
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    let _reply = gate.get("shop", "/").spawn();
    says(&gate, "shop", "unschedulable", "didn't match Pod's node affinity/selector").await;
    assert_eq!(gate.revision("shop").await.held, 1);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_quota_is_explained_while_requests_wait() {
    let ns = Namespace::with(&Workload::deployment(&[])).await;
    ns.create(&Workload::new("StatefulSet", "store", &[]).0).await;
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "none"},
        "spec": {"hard": {"pods": "0"}},
    });
    ns.create(&quota).await;
    let store = ns.app_named("store").revision("workload.kind", "StatefulSet");
    let gate = ns.start(format!("{}{store}", ns.app())).await;
    for app in ["shop", "store"] {
        let _reply = gate.get(app, "/").spawn();
        says(&gate, app, "pods cannot be created", "quota: none").await;
        assert_eq!(gate.revision(app).await.held, 1);
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_deployment_that_was_created_paused_is_explained_while_requests_wait() {
    let shop = Workload::deployment(&[]).spec("paused", true);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/").spawn();
    says(&gate, "shop", "is paused", "kubectl rollout resume").await;
    ns.patch(&shop.0, json!({"spec": {"paused": false}})).await;
    reply.await.ok();
}
