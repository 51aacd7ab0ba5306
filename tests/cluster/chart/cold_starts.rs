//! What the metrics of several replicas add up to.

use serde_json::json;

use crate::rig::{Namespace, Release, Workload};
use crate::support::{metric_sum, until};

#[tokio::test]
#[ignore = "needs a cluster and helm"]
async fn a_cold_start_counts_once_whichever_replicas_hold_its_requests() {
    let ns = Namespace::with(&Workload::deployment(&["--ready-after", "3s"])).await;
    let release = Release::install(&ns, json!({"replicaCount": 2})).await;
    let app = ns.quick_scaling_app().set("routes", json!([{"hosts": ["shop.example.com"]}]));
    ns.apply(&app.to_string()).await;
    release.wait_for_app("shop").await;
    let replicas = release.pods().await;
    let sum = async |name: &str, labels: &[(&str, &str)]| {
        let mut sum = 0.0;
        for replica in &replicas {
            sum += metric_sum(&replica.admin("/metrics").await.ok().text(), name, labels);
        }
        sum
    };

    // The App is woken by the leader alone, by the follower alone, and by both at once.
    for (asked, count) in [(&replicas[..1], 1.0), (&replicas[1..], 2.0), (&replicas[..], 3.0)] {
        let calls = asked.iter().map(|replica| replica.get("shop.example.com", "/").spawn());
        for reply in calls.collect::<Vec<_>>() {
            reply.await.ok();
        }
        until("a sleep", async || sum("wakegate_pods_desired", &[]).await == 0.0).await;
        ns.wait_for_pods(0).await;
        assert_eq!(sum("wakegate_cold_start_duration_seconds_count", &[]).await, count);
    }
    for phase in ["scale_write", "pod_address", "ready", "release"] {
        let seconds = sum("wakegate_cold_start_phase_seconds_sum", &[("phase", phase)]).await;
        assert!(seconds > 0.0, "{phase}");
    }
}
