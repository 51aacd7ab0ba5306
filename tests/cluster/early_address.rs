//! A pod's address, from its network plugin's annotation.

use serde_json::json;

use crate::rig::{Namespace, Workload, instance};
use crate::support::{pause, until};

const FLAG: &[&str] = &["--early-pod-address"];

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_pod_serves_before_the_kubelet_has_published_its_address() {
    let with_plugin = async |style: &str| {
        // The kubelet says nothing of a pod while one of its hooks runs.
        let hook = json!({"postStart": {"sleep": {"seconds": 30}}});
        let shop = Workload::deployment(&[]).container("lifecycle", hook);
        let ns = Namespace::with(&shop.annotate_pods("test.wakegate.dev/announce", style)).await;
        let gate = ns.setup(ns.app()).args(FLAG).start().await;
        let served = instance(gate.get("shop", "/").await);
        let pod = ns.pods().await.remove(0);
        assert_eq!(pod["metadata"]["name"], served);
        assert!(pod["status"]["podIP"].is_null(), "{style}: {pod:#}");
    };
    tokio::join!(with_plugin("calico"), with_plugin("multus"), with_plugin("ovn"));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_annotation_counts_only_with_the_flag_and_only_until_the_status_disagrees() {
    let elsewhere = Namespace::with(&Workload::deployment(&[]).spec("replicas", 1)).await;
    let decoy = elsewhere.wait_for_pods(1).await.remove(0);
    let wrong = format!("{}/32", elsewhere.pods().await[0]["status"]["podIP"].as_str().unwrap());

    // The pod gets no network until its volume exists.
    let shop = Workload::deployment(&[]).annotate_pods("cni.projectcalico.org/podIP", &wrong);
    let shop = shop.pod("volumes", json!([{"name": "late", "configMap": {"name": "late"}}]));
    let shop = shop.container("volumeMounts", json!([{"name": "late", "mountPath": "/late"}]));
    let ns = Namespace::with(&shop.spec("replicas", 1)).await;
    let (wary, trusting) = (ns.start(ns.app()).await, ns.setup(ns.app()).args(FLAG).start().await);
    let held = wary.get("shop", "/").spawn();
    assert_eq!(instance(trusting.get("shop", "/").await), decoy);
    pause(300).await;
    assert!(wary.revision("shop").await.addresses().is_empty());

    ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}}))
        .await;
    let own = instance(held.await);
    assert_ne!(own, decoy);
    let right = wary.revision("shop").await.addresses();
    until("the right address", async || trusting.revision("shop").await.addresses() == right).await;
    assert_eq!(instance(trusting.get("shop", "/").await), own);
}
