//! What one tenant's Apps can make wakegate ask of the API server, and what that costs the others.

use std::time::Instant;

use serde_json::{Value, json};

use super::server::{ApiServer, Fault, HERDS};
use super::tenant::Tenant;
use crate::support::{pause, until};

/// Apps with 64 revisions each, whose workloads `workload` names by number.
fn crowd(tenant: &Tenant, apps: usize, scaling: Value, workload: impl Fn(usize) -> Value) {
    for app in 0..apps {
        let revision = |n| json!({"name": format!("r{n}"), "weight": 1, "workload": workload(n)});
        let revisions: Vec<_> = (app * 64..(app + 1) * 64).map(revision).collect();
        let spec = json!({"revisions": revisions, "scaling": scaling});
        tenant.put("App", &format!("crowd-{app}"), &[json!({"spec": spec})]);
    }
}

fn sleeping_workloads(tenant: &Tenant, kind: &str, count: usize) {
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "crowd"}}});
    (0..count).for_each(|n| drop(tenant.put(kind, &format!("w{n}"), &[json!({"spec": spec})])));
}

/// Statuses and Events have limits of their own, and end once they are written.
async fn assert_under_five_calls_a_second(api: &ApiServer) {
    pause(3000).await;
    let (before, began) = (api.state().calls.len(), Instant::now());
    pause(12_000).await;
    let mut calls = api.state().calls.split_off(before);
    calls.retain(|call| !["patch apps/status", "create events"].contains(&call.as_str()));
    assert!((1..5 * began.elapsed().as_secs() as usize).contains(&calls.len()), "{calls:?}");
}

#[tokio::test]
async fn kinds_that_do_not_exist_cost_few_calls() {
    let api = ApiServer::start();
    crowd(&Tenant::new(&api, "crowd"), 16, json!({}), |n| {
        let version = if n % 2 == 0 { HERDS.into() } else { format!("g{n}.example.com/v1") };
        json!({"apiVersion": version, "kind": format!("Kind{n}"), "name": "a"})
    });
    let gate = api.wakegate().start().await;
    assert!(gate.revision("crowd-3/r200").await.reason.contains("has no kind Kind200"));
    assert_under_five_calls_a_second(&api).await;
}

#[tokio::test]
async fn reads_and_writes_that_are_always_refused_cost_few_calls() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "crowd");
    sleeping_workloads(&tenant, "Herd", 128);
    sleeping_workloads(&tenant, "Deployment", 128);
    crowd(&tenant, 2, json!({"minScale": 1}), |n| match n % 2 {
        0 => json!({"apiVersion": HERDS, "kind": "Herd", "name": format!("w{n}")}),
        _ => json!({"name": format!("w{n}")}),
    });
    api.fail("get herds/scale", Fault::Status(403));
    api.fail("patch deployments/scale", Fault::Status(403));
    let _gate = api.wakegate().start().await;
    until("the first attempts", async || api.count("patch deployments/scale") >= 64).await;
    assert_under_five_calls_a_second(&api).await;
}

#[tokio::test]
async fn a_wake_does_not_queue_behind_calls_that_hang() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(0, &[]);
    let gate = api.wakegate().start().await;

    // One namespace's reads hang, and another's writes, each enough to fill the queue many times.
    api.fail("get herds/scale", Fault::Silence);
    api.fail("patch statefulsets/scale", Fault::Silence);
    let other = Tenant::new(&api, "other");
    sleeping_workloads(&tenant, "Herd", 256);
    sleeping_workloads(&other, "StatefulSet", 256);
    crowd(
        &tenant,
        4,
        json!({}),
        |n| json!({"apiVersion": HERDS, "kind": "Herd", "name": format!("w{n}")}),
    );
    crowd(
        &other,
        4,
        json!({"minScale": 1}),
        |n| json!({"kind": "StatefulSet", "name": format!("w{n}")}),
    );
    let hanging = || ["get herds/scale", "patch statefulsets/scale"].map(|call| api.count(call));
    until("the calls to hang", async || hanging().iter().all(|count| *count >= 16)).await;

    let _reply = gate.get("store", "/").spawn();
    until("the wake", async || tenant.get("Deployment", "shop")["spec"]["replicas"] == 1).await;
    // Had it waited for room, a call that hangs would have timed out and been followed by another.
    let state = api.state();
    let before = state.calls.iter().take_while(|call| *call != "patch deployments/scale");
    assert_eq!(before.filter(|call| *call == "patch statefulsets/scale").count(), 16);
}

#[tokio::test]
async fn calls_and_watch_restarts_are_counted() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(0, &[]);
    let gate = api.wakegate().start().await;
    let counted = async |series: &str| {
        let text = async || gate.admin("/metrics").await.text();
        until(series, async || text().await.lines().any(|line| line.starts_with(series))).await;
    };
    counted(r#"wakegate_api_calls_total{verb="list",code="200"} "#).await;
    counted(r#"wakegate_api_calls_total{verb="watch",code="200"} "#).await;

    api.fail("watch deployments", Fault::Status(429));
    counted(r#"wakegate_watch_restarts_total{reason="error"} "#).await;
    counted(r#"wakegate_api_calls_total{verb="watch",code="429"} "#).await;
    api.fail("watch deployments", Fault::Silence);
    counted(r#"wakegate_api_calls_total{verb="watch",code="none"} 1"#).await;
    counted(r#"wakegate_watch_restarts_total{reason="disconnected"} 1"#).await;
}
