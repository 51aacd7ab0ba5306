//! Requests for a pod whose container has crashed and is started again.

use serde_json::{Value, json};

use super::server::ApiServer;
use super::tenant::{Tenant, owned_by};
use crate::support::Pod;

fn status(restarts: u32, state: Value, ready: &str) -> Value {
    let (from, to) = ("2026-01-01T00:00:00Z", "2026-01-01T00:00:00Z");
    let exit = json!({"terminated": {"exitCode": 3, "startedAt": from, "finishedAt": to}});
    let container =
        json!({"name": "app", "restartCount": restarts, "state": state, "lastState": exit});
    let conditions = json!([{"type": "Ready", "status": ready}]);
    json!({"status": {"containerStatuses": [container], "conditions": conditions}})
}

#[tokio::test]
async fn requests_are_held_for_a_container_that_outlives_its_failed_starts() {
    let api = ApiServer::start();
    let tenant = Tenant { api: &api, name: "shop", backend: Pod::closed() };
    let replica_set =
        tenant.put("ReplicaSet", "shop-1", &[owned_by(&tenant.workload("Deployment", &[]))]);
    let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    tenant.pod("shop-0", &replica_set, &[status(1, waiting, "False")]);
    tenant
        .app("Deployment", &[json!({"spec": {"scaling": {"startTimeout": "5m", "minScale": 1}}})]);
    let gate = api.wakegate().start().await;
    assert_eq!(gate.get("shop", "/").await.status, 503);

    tenant.patch("Pod", "shop-0", status(2, json!({"running": {}}), "False"));
    let shop = gate.wait_for("shop", |shop| shop.reason.contains("an earlier start failed")).await;
    assert!(shop.warnings.concat().contains("exited with code 3"), "{shop:#?}");
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.held == 1).await;
    tenant.backend.listen();
    tenant.patch("Pod", "shop-0", status(2, json!({"running": {}}), "True"));
    tenant.backend.next().await.reply("loaded");
    assert_eq!(reply.await.ok().text(), "loaded");
    gate.wait_for("shop", |shop| !shop.warnings.concat().contains("exited")).await;
}
