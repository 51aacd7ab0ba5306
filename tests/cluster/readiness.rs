//! When a pod gets requests.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::rig::{Clients, Namespace, OpenRequest, Workload, set_ready};
use crate::support::{App, pause, until};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_pod_serves_without_waiting_for_the_kubelets_probes_and_is_checked_until_they_pass() {
    // The delay makes sure that the kubelet cannot have been first.
    let probe = json!({
        "httpGet": {"path": "/healthz", "port": 8080},
        "periodSeconds": 10,
        "initialDelaySeconds": 600,
    });
    let shop = Workload::deployment(&["--ready-after", "2s"]);
    let shop = shop.container("readinessProbe", &probe).container("startupProbe", &probe);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;

    gate.get("shop", "/").await.ok();
    assert_eq!(ns.ready_pods().await, [""; 0]);
    let stats = gate.get("shop", "/stats").await.json();
    assert!(stats["readyAt"].as_u64().unwrap() <= stats["firstRequestAt"].as_u64().unwrap());

    let pod = gate.revision("shop").await.addresses()[0];
    set_ready(pod, false).await;
    gate.wait_for("shop", |shop| shop.ready == 0).await;
    set_ready(pod, true).await;
    gate.get("shop", "/").await.ok();
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_readiness_gate_is_waited_for_and_obeyed_afterwards() {
    let gates = json!([{"conditionType": "example.com/open"}]);
    let ns = Namespace::with(&Workload::deployment(&[]).pod("readinessGates", gates)).await;
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/").spawn();
    until("a ready container", async || {
        ns.pods().await.iter().any(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
    })
    .await;
    pause(500).await;
    assert_eq!(gate.revision("shop").await.held, 1);

    let set_gate = async |status: &str| {
        let mut pod = ns.pods().await.remove(0);
        let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
        conditions.retain(|condition| condition["type"] != "example.com/open");
        conditions.push(json!({"type": "example.com/open", "status": status}));
        let patch = json!({"status": {"conditions": conditions}});
        ns.call("PATCH", &(ns.path_of(&pod) + "/status"), patch).await;
    };
    set_gate("True").await;
    reply.await.ok();
    ns.wait_for_pods(1).await;
    set_gate("False").await;
    gate.wait_for("shop", |shop| shop.ready == 0).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_exec_probe_is_waited_for() {
    let probe = json!({
        "exec": {"command": ["/wakegate", "--version"]},
        "initialDelaySeconds": 3,
        "periodSeconds": 1,
        "timeoutSeconds": 10,
    });
    let ns = Namespace::with(&Workload::deployment(&[]).container("readinessProbe", probe)).await;
    let gate = ns.start(ns.app()).await;
    gate.get("shop", "/").await.ok();
    assert_eq!(ns.ready_pods().await.len(), 1);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn without_a_probe_the_port_must_accept_whatever_kubernetes_says() {
    let shop = Workload::deployment(&["--port", "8081"]).container("readinessProbe", Value::Null);
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/").spawn();
    let shop = gate.wait_for("shop", |shop| shop.reason.contains("port 8080 does not pass")).await;
    assert_eq!((shop.ready, shop.held, ns.ready_pods().await.len()), (0, 1, 1));

    gate.rewrite(ns.app().revision("port", 8081));
    reply.await.ok();
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_hard_limit_survives_the_replacement_of_every_pod_and_a_flapping_one() {
    let surge = json!({"rollingUpdate": {"maxSurge": "100%"}});
    let shop = Workload::deployment(&[]).spec("strategy", surge);
    let ns = Namespace::with(&shop).await;
    let scaling = json!({"minScale": 8, "maxScale": 8, "concurrencyLimit": 1});
    let gate = ns.start(ns.app().set("scaling", scaling)).await;
    let old = ns.wait_for_pods(8).await;

    let open = OpenRequest::in_flight(&gate, 1).await;
    let status = gate.revision("shop").await;
    let busy = status.pods.iter().find(|pod| pod.in_flight == 1).unwrap().address.unwrap();
    let clients = Clients::start(&gate, "GET", 8, &[100]);
    for (ready, count) in [(false, 7), (true, 8)] {
        set_ready(busy, ready).await;
        gate.wait_for("shop", |shop| shop.ready == count).await;
    }
    pause(500).await;
    OpenRequest::finish(open).await;

    ns.patch(&shop.0, Workload::new_template()).await;
    gate.wait_for("shop", |shop| {
        shop.ready == 8 && shop.pods.iter().all(|pod| !old.contains(&pod.name))
    })
    .await;
    for reply in clients.finish().await {
        assert_eq!(reply.header("x-sample-concurrency"), "1");
    }
    // No slot has been lost.
    assert_eq!(OpenRequest::finish(OpenRequest::in_flight(&gate, 8).await).await.len(), 8);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn every_container_must_pass_its_probe_whether_grpc_or_http() {
    let late = |mut probe: Value| {
        probe["initialDelaySeconds"] = 600.into();
        probe
    };
    let mut shop = Workload::deployment(&[])
        .container("readinessProbe", late(json!({"grpc": {"port": 8080}})));
    let containers = shop.0["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers.push(json!({
        "name": "second",
        "image": containers[0]["image"],
        "args": ["sample", "--port", "8081", "--ready-after", "1h"],
        "readinessProbe": late(json!({"httpGet": {"path": "/healthz", "port": 8081}})),
    }));
    let ns = Namespace::with(&shop).await;
    let gate = ns.start(ns.app()).await;
    let reply = gate.get("shop", "/").spawn();
    let shop = gate.wait_for("shop", |shop| shop.pods.iter().any(|p| p.address.is_some())).await;
    let first = shop.pods[0].address.unwrap();
    let second = (first.ip(), 8081).into();
    for port in [first, second] {
        until("an open port", async || TcpStream::connect(port).await.is_ok()).await;
    }
    pause(500).await;
    assert_eq!(gate.revision("shop").await.held, 1);
    set_ready(second, true).await;
    reply.await.ok();
    assert_eq!(ns.ready_pods().await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tcp_probe_keeps_its_delay() {
    let probe =
        json!({"tcpSocket": {"port": 8080}, "initialDelaySeconds": 4, "periodSeconds": 600});
    let ns = Namespace::with(&Workload::deployment(&[]).container("readinessProbe", probe)).await;
    let gate = ns.start(ns.app()).await;
    let asked = Instant::now();
    gate.get("shop", "/").await.ok();
    // The kubelet counts from a start time that is cut to whole seconds.
    assert!(asked.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn behind_a_sidecar_that_accepts_every_connection_requests_wait_for_the_app() {
    // Like a mesh's proxy, this one answers 504 while nothing listens behind it.
    let sidecar = App::endpoints("relay", ["127.0.0.1:8081"])
        .set("routes", json!([{"hosts": ["*"]}]))
        .set("hold.timeout", "10ms");
    let mut shop = Workload::deployment(&["--port", "8081", "--start-delay", "4s"])
        .container("readinessProbe", json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1}))
        .pod("volumes", json!([{"name": "relay", "configMap": {"name": "relay"}}]));
    let containers = shop.0["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers.push(json!({
        "name": "linkerd-proxy",
        "image": containers[0]["image"],
        "args": ["run", "--listen", "0.0.0.0:8080", "-f", "/relay"],
        "volumeMounts": [{"name": "relay", "mountPath": "/relay"}],
    }));
    let ns = Namespace::with(&shop).await;
    ns.create(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "relay"},
        "data": {"relay.yaml": sidecar.to_string()},
    }))
    .await;
    let gate = ns.start(ns.app()).await;
    gate.post("shop", "/", "").await.ok();
}
