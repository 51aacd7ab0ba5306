//! The deletion costs that steer a scale-down, when other replicas have set or cleared them too.

use serde_json::{Value, json};

use super::server::{ApiServer, Fault};
use super::tenant::Tenant;
use crate::support::{pause, until};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const EARLIER: &str = "wakegate.dev/earlier-deletion-cost";
const LOWEST: &str = "-2147483647";

fn annotate(tenant: &Tenant, pod: &str, annotations: Value) {
    tenant.patch("Pod", pod, json!({"metadata": {"annotations": annotations}}));
}

fn annotations(tenant: &Tenant, pod: &str) -> Value {
    tenant.get("Pod", pod)["metadata"]["annotations"].take()
}

fn at_least(pods: u32) -> Value {
    json!({"spec": {"scaling": {"minScale": pods}}})
}

fn marked(pods: &[Value]) -> Vec<&str> {
    let marked = pods.iter().filter(|pod| pod["metadata"]["annotations"][COST] == LOWEST);
    marked.map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_marks_of_a_leader_that_died_are_cleared_by_the_next() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(2, &[at_least(2)]);
    annotate(&tenant, "shop-0", json!({COST: LOWEST, EARLIER: "7"}));
    annotate(&tenant, "shop-1", json!({COST: LOWEST, EARLIER: ""}));
    let _gate = api.wakegate().start().await;
    let both = || ["shop-0", "shop-1"].map(|pod| annotations(&tenant, pod));
    until("their own costs", async || both() == [json!({COST: "7"}), json!({})]).await;
}

#[tokio::test]
async fn a_late_attempt_to_clear_a_mark_leaves_the_mark_of_a_successor() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(2, &[at_least(2)]);
    annotate(&tenant, "shop-0", json!({COST: LOWEST, EARLIER: ""}));
    api.fail("patch pods", Fault::Silence);
    let mut gate = api.wakegate().start().await;
    until("the patch to be on its way", async || api.count("patch pods") > 0).await;
    gate.signal(crate::support::Signal::STOP);

    annotate(&tenant, "shop-0", json!({"wakegate.dev/marked-at": "later"}));
    api.clear_faults();
    pause(500).await;
    assert_eq!(annotations(&tenant, "shop-0")[COST], LOWEST);
}

#[tokio::test]
async fn marks_that_change_before_the_write_are_put_right_first_even_if_no_watch_shows_it() {
    for is_watched in [true, false] {
        let api = ApiServer::start();
        let tenant = Tenant::new(&api, "store");
        tenant.deployment(2, &[at_least(2)]);
        let gate = api.wakegate().start().await;
        gate.wait_for("store", |store| store.ready == 2).await;
        // The list comes between the marks and the write, so holding it up holds up the write.
        api.fail("list pods", Fault::Silence);
        let lists = api.count("list pods");
        tenant.patch("App", "store", at_least(1));
        until("the list", async || api.count("list pods") > lists).await;
        let pods = ["shop-0", "shop-1"].map(|pod| tenant.get("Pod", pod));
        let victim = marked(&pods)[0];
        let kept = if victim == "shop-0" { "shop-1" } else { "shop-0" };

        if !is_watched {
            api.fail("watch pods", Fault::Silence);
        }
        annotate(&tenant, victim, json!({COST: null, EARLIER: null}));
        annotate(&tenant, kept, json!({COST: LOWEST, EARLIER: ""}));
        api.change(|state| state.faults.remove("list pods"));
        pause(1000).await;
        api.clear_faults();
        assert_eq!(marked(&tenant.wait_for_scale_down().await.pods), [victim]);
    }
}

#[tokio::test]
async fn a_pod_whose_own_cost_is_the_lowest_stops_a_scale_down_that_would_keep_it() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(2, &[at_least(1)]);
    for pod in ["shop-0", "shop-1"] {
        annotate(&tenant, pod, json!({COST: "-2147483648"}));
    }
    let gate = api.wakegate().start().await;
    gate.wait_for_line("could go in place of a drained one").await;
    assert!(tenant.scale_downs().is_empty());
}

#[tokio::test]
async fn a_request_that_arrives_while_a_sleep_is_being_confirmed_calls_it_off() {
    let api = ApiServer::start();
    let tenant = Tenant::new(&api, "store");
    tenant.deployment(1, &[at_least(1)]);
    let gate = api.wakegate().start().await;
    api.fail("list services", Fault::Silence);
    let lists = api.count("list services");
    tenant.patch("App", "store", at_least(0));
    until("the list", async || api.count("list services") > lists).await;

    let _reply = gate.get("store", "/").spawn();
    let _at_the_pod = tenant.backend.next().await;
    // Had the request waited for the list to time out, that would count as a refused write.
    assert_eq!(gate.metric("wakegate_scale_writes_total", &[("result", "refused")]).await, 0.0);
    assert!(tenant.scale_downs().is_empty());
}
