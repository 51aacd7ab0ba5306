//! What a restart, an invalid edit or a missing permission does to the Apps in the cluster.

use serde_json::{Value, json};

use super::assert_ready;
use crate::rig::{Namespace, Workload, instance, kubeconfig, operator, tenant};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_host_and_the_last_good_version_outlive_a_bad_edit_and_a_restart() {
    let (early, late) = tokio::join!(Namespace::for_apps(), Namespace::new());
    let start = || operator(&[&early, &late], &json!(kubeconfig())).start();
    // The older App is the one that will want the other's host.
    let (rival, shop) = (early.routed_app("rival"), late.routed_app("shop"));
    early.create(&Workload::new("Deployment", "rival", &[]).0).await;
    early.create(&rival.0).await;
    late.create(&Workload::deployment(&[]).0).await;
    late.create(&shop.0).await;
    let gate = start().await;
    early.wait_for_state("rival", "Asleep").await;
    late.wait_for_state("shop", "Asleep").await;
    drop(gate);

    early.patch(&rival.0, json!({"spec": {"routes": [{"hosts": ["*.localhost"]}]}})).await;
    // The definition cannot tell that this is out of range.
    let edit = json!({"routes": [{"hosts": ["new.test"]}], "scaling": {"window": "2h"}});
    late.patch(&shop.0, json!({"spec": edit})).await;
    let gate = start().await;
    let refused = early.wait_for_state("rival", "Conflict").await;
    assert_ready(&refused, "False", &format!("overlaps a host of {}/shop", late.name));
    let invalid = late.wait_for_state("shop", "Invalid").await;
    assert_ready(&invalid, "False", "spec.scaling.window: 2h is out of range");
    assert_ready(&invalid, "False", "the last good version is serving");
    assert_eq!(early.events("rival", 1).await, ["Conflict"]);
    assert_eq!(late.events("shop", 1).await, ["Invalid"]);
    assert!(instance(gate.get("shop", "/").await).starts_with("shop-"));
    assert_eq!(gate.get("other", "/").await.status, 404);

    late.call("DELETE", &late.path_of(&shop.0), Value::Null).await;
    early.wait_for_state("rival", "Asleep").await;
    assert!(instance(gate.get("shop", "/").await).starts_with("rival-"));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn each_missing_right_is_named_and_none_needs_a_restart_once_granted() {
    let ns = Namespace::for_apps().await;
    let (wide, narrow) = (operator(&[], &tenant()), operator(&[&ns], &tenant()));
    let (wide, gate) = (wide.listening().await, narrow.listening().await);
    wide.wait_for_line("name each namespace with --namespace").await;
    let line = gate.wait_for_line("grant that right in a Role").await;
    assert!(line.contains(r#"cannot list resource "apps""#), "{line}");
    assert_eq!(gate.admin("/readyz").await.status, 503);
    assert_eq!(gate.admin("/healthz").await.status, 200);

    let early = gate.get("shop", "/").spawn();
    ns.create(&Workload::deployment(&[]).0).await;
    ns.create(&ns.routed_app("shop").set("service.name", "shop").0).await;
    let rule = |group, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let mut rules = vec![
        rule("wakegate.dev", &["apps"], &["list", "watch"]),
        rule("wakegate.dev", &["apps/status"], &["patch"]),
        rule("", &["pods"], &["list", "watch"]),
        rule("apps", &["deployments", "replicasets"], &["get", "list", "watch"]),
    ];
    ns.grant(json!(rules)).await;
    let stuck = ns.wait_for_state("shop", "WorkloadUnusable").await;
    assert_ready(&stuck, "False", "deployments/scale");

    rules.push(rule("apps", &["deployments/scale"], &["get", "patch"]));
    let role = ns.path("rbac.authorization.k8s.io/v1", "Role") + "/wakegate";
    ns.call("PATCH", &role, json!({"rules": rules})).await;
    early.await.ok();
    assert_eq!(gate.admin("/readyz").await.status, 200);
    let status = ns.wait_for_state("shop", "ServiceRefused").await;
    assert_ready(&status, "False", "grant that right in a Role");
    gate.wait_for_line("cannot write an Event").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_revision_that_was_removed_while_wakegate_was_down_is_scaled_to_zero() {
    let (ns, old) = (Namespace::for_apps().await, Workload::deployment(&[]).spec("replicas", 1));
    for object in [&old.0, &Workload::new("Deployment", "next", &[]).0, &ns.app().0] {
        ns.create(object).await;
    }
    let gate = ns.operator().start().await;
    ns.wait_for_state("shop", "Awake").await;
    drop(gate);

    let revisions = json!([{"name": "v2", "workload": {"name": "next"}}]);
    ns.patch(&ns.app().0, json!({"spec": {"revisions": revisions}})).await;
    let _gate = ns.operator().start().await;
    assert_eq!(ns.wait_for_state("shop", "Asleep").await["revisions"][0]["name"], "v2");
    ns.wait_for_scale(&old, 0).await;
}
