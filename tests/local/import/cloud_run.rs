//! Services in the form that `gcloud` exports.

use serde_json::{Value, json};

use super::{import, run};

const EXPORT: &str = include_str!("cloud_run.yaml");

#[test]
fn what_only_cloud_run_can_run_is_converted_or_listed() {
    let imported = run(&["-f", "-", "-n", "store", "--domain", "example.com"], EXPORT);
    let lost: Vec<_> = imported.lost().iter().map(|at| at.replace("spec.template.", "")).collect();
    let expected = [
        "metadata.annotations.run.googleapis.com/ingress",
        "metadata.annotations.run.googleapis.com/cloudsql-instances",
        "spec.serviceAccountName",
        "spec.runtimeClassName",
        "spec.nodeSelector.run.googleapis.com/accelerator",
        "spec.volumes[0].csi.driver",
        "spec.containers[0].env[0].valueFrom",
        "spec.containers[0].startupProbe",
    ];
    assert_eq!(lost, expected);
    let pod = imported.pod();
    for field in ["serviceAccountName", "runtimeClassName", "nodeSelector"] {
        assert_eq!(pod[field], Value::Null);
    }
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 1,
        "failureThreshold": 240});
    assert_eq!(pod["containers"][0]["startupProbe"], probe);
    assert_eq!(imported.objects()[0]["metadata"], json!({"name": "shop", "namespace": "store"}));
    let app = imported.app();
    assert_eq!(app["scaling"], json!({"minScale": 2, "maxScale": 20, "concurrencyLimit": 80}));
    assert_eq!(app["routes"], json!([{"hosts": ["shop.store.example.com"]}]));
}

#[test]
fn neither_the_projects_number_nor_googles_host_is_kept() {
    let imported = run(&["-f", "-"], EXPORT);
    assert!(!imported.out.contains("123456789012") && !imported.out.contains("run.app"));
    assert!(imported.err.contains("give --namespace") && imported.err.contains("give --domain"));
}

#[test]
fn an_internal_service_gets_no_route() {
    let imported = import(EXPORT.replace("ingress: all", "ingress: internal"));
    assert_eq!(imported.app()["routes"], Value::Null);
}
