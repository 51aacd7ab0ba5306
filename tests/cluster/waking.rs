//! From zero and back, and what that asks of the API server.

use serde_json::json;

use crate::rig::{ApiProxy, Namespace, Workload, instance, set_ready};
use crate::support::{pause, until};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_request_is_held_until_both_pods_are_ready_and_the_scale_falls_straight_to_zero() {
    let shop = Workload::deployment(&["--ready-after", "1h"]);
    let ns = Namespace::with(&shop).await;
    let history = ns.history(&shop).await;
    let app =
        ns.quick_scaling_app().set("scaling.activationScale", 2).set("hold.activationWait", "5m");
    let gate = ns.start(app).await;

    let reply = gate.get("shop", "/").spawn();
    let started = gate.wait_for("shop", |shop| shop.addresses().len() == 2).await;
    set_ready(started.addresses()[0], true).await;
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    pause(500).await;
    assert_eq!(gate.revision("shop").await.held, 1);

    set_ready(started.addresses()[1], true).await;
    reply.await.ok();
    assert_eq!(history.up_to(0).await, [0, 2, 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn many_apps_cost_no_calls_of_their_own_and_a_wake_is_one_write() {
    let shop = Workload::deployment(&[]);
    let ns = Namespace::with(&shop).await;
    // Until then the controller changes the version, and a write would have to be repeated.
    until("the controller to settle", async || {
        let status = &ns.try_get(&ns.path_of(&shop.0)).await.unwrap()["status"];
        status.to_string().contains("NewReplicaSetAvailable")
    })
    .await;
    let others: String = (1..1000).map(|n| ns.app_named(&format!("app{n}")).to_string()).collect();
    let (api_proxy, setup) = ApiProxy::start(&ns, format!("{}{others}", ns.app())).await;
    let gate = setup.start().await;

    let is_watch = |call: &String| call.contains("watch=true");
    let mut calls = Vec::new();
    until("four watches", async || {
        calls.extend(api_proxy.take_calls());
        calls.iter().filter(|call| is_watch(call)).count() >= 4
    })
    .await;
    assert!(calls.iter().all(|call| !call.contains("/namespaces/")), "{calls:#?}");
    assert_eq!(calls.iter().filter(|call| !is_watch(call)).count(), 4, "{calls:#?}");

    gate.get("shop", "/").await.ok();
    let calls = api_proxy.take_calls();
    let first = calls.iter().find(|call| !is_watch(call)).unwrap();
    assert!(first.starts_with(&format!("PATCH {}/scale", ns.path_of(&shop.0))), "{calls:#?}");
    assert_eq!(calls.iter().filter(|call| call.starts_with("PATCH")).count(), 1, "{calls:#?}");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn pods_of_another_workload_get_no_requests_though_the_selector_matches() {
    let shop = Workload::deployment(&[]);
    let ns = Namespace::with(&shop).await;
    ns.create(&Workload::new("Deployment", "shop-canary", &[]).spec("replicas", 1).0).await;
    let canary = ns.wait_for_pods(1).await.remove(0);
    let gate = ns.start(ns.app()).await;

    for _ in 0..10 {
        assert_ne!(instance(gate.get("shop", "/").await), canary);
    }
    assert_eq!(gate.revision("shop").await.pods.len(), 1);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn pods_of_a_replica_set_that_the_deployment_adopted_are_its_own() {
    let mut old = Workload::new("ReplicaSet", "old", &[]).spec("replicas", 1);
    old.0["metadata"]["labels"] = json!({"app": "shop"});
    let ns = Namespace::with(&old).await;
    let pod = ns.wait_for_pods(1).await.remove(0);
    ns.create(&Workload::deployment(&[]).spec("replicas", 1).0).await;
    let set = ns.path("apps/v1", "ReplicaSet") + "/old";
    until("the adoption", async || {
        ns.try_get(&set).await.unwrap()["metadata"]["ownerReferences"].is_array()
    })
    .await;

    let gate = ns.start(ns.app()).await;
    assert_eq!(instance(gate.get("shop", "/").await), pod);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_port_is_chosen_by_name_and_its_name_gives_the_protocol() {
    let ports =
        json!([{"name": "admin", "containerPort": 9}, {"name": "h2c", "containerPort": 8080}]);
    let ns = Namespace::with(&Workload::deployment(&[]).container("ports", ports)).await;
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/headers").spawn();
    gate.wait_for("shop", |shop| shop.reason.contains("several ports (9, 8080); set")).await;

    gate.rewrite(ns.app().revision("port", "h2c"));
    assert_eq!(reply.await.ok().json()["version"], "HTTP/2.0");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_certificate_follows_its_secret() {
    let ns = Namespace::with(&Workload::deployment(&[])).await;
    let route = json!([{"hosts": ["shop.localhost"], "tls": {"secretName": "shop"}}]);
    let setup = ns.setup(ns.app().set("routes", route));
    let gate = setup.args(&["--listen-tls", "127.0.0.1:0"]).start().await;
    until("a word on the Secret", async || {
        gate.status().await.to_string().contains("Secret shop does not exist")
    })
    .await;

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop"}});
    ns.create(&secret).await;
    for _ in 0..2 {
        let issued = rcgen::generate_simple_self_signed(["shop.localhost".into()]).unwrap();
        let (cert, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
        ns.patch(&secret, json!({"stringData": {"tls.crt": cert, "tls.key": key}})).await;

        let mut roots = rustls::RootCertStore::empty();
        roots.add(issued.cert.der().clone()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(wakegate::tls::tls_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
        until("the new certificate", async || {
            let stream = tokio::net::TcpStream::connect(gate.tls.unwrap()).await.unwrap();
            connector.connect("shop.localhost".try_into().unwrap(), stream).await.is_ok()
        })
        .await;
    }
}
