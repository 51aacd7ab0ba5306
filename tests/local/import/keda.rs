//! The objects of KEDA's HTTP add-on.

use serde_json::{Value, json};

use super::import;

const TARGET: &str = "scaleTargetRef: {name: shop, service: web, port: 80}";
const SERVICE: &str = "---\napiVersion: v1\nkind: Service\nmetadata: {name: web}\n\
                       spec: {ports: [{name: http, port: 80, targetPort: 3000}]}\n";

fn object(api_version: &str, kind: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: shop}}\nspec: {{{spec}}}\n"
    )
}

fn http_scaled_object(spec: &str) -> String {
    object("http.keda.sh/v1alpha1", "HTTPScaledObject", spec)
}

#[test]
fn an_http_scaled_object_becomes_an_app_on_the_port_behind_its_service() {
    let spec = "hosts: [shop.example.com, 'shop.example.com:8080'], pathPrefixes: [api/], \
        headers: [{name: x-beta, value: '1'}], replicas: {min: 1, max: 10}, scaledownPeriod: 120, \
        scaleTargetRef: {name: db, kind: StatefulSet, apiVersion: apps/v1, service: web, portName: http}, \
        scalingMetric: {requestRate: {targetValue: 50, window: 2m0s, granularity: 1s}}, \
        timeouts: {conditionWait: 30s, responseHeader: 0s}";
    let imported = import(http_scaled_object(spec) + SERVICE);
    let workload = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"});
    let app = json!({
        "service": {"name": "shop-gate", "port": 80},
        "routes": [{"hosts": ["shop.example.com"], "paths": ["/api"], "headers": {"x-beta": "1"}}],
        "revisions": [{"name": "v1", "workload": workload, "port": 3000}],
        "scaling": {"minScale": 1, "maxScale": 10, "metric": "rps", "target": 50.0, "window": "2m",
            "targetUtilization": 100.0, "scaleToZeroAfter": "2m"},
        "hold": {"timeout": "30s"},
    });
    assert_eq!((imported.app(), imported.objects().len()), (app, 1));
    assert_eq!(imported.lost(), ["kind"]);
}

#[test]
fn kedas_defaults_and_older_fields_are_kept() {
    let older = "host: shop.example.com, targetPendingRequests: 7, \
                 scaleTargetRef: {deployment: shop, service: web, port: 80}";
    for (spec, target) in [(&*format!("hosts: [shop.example.com], {TARGET}"), 100.0), (older, 7.0)]
    {
        let imported = import(http_scaled_object(spec));
        let scaling =
            json!({"target": target, "targetUtilization": 100.0, "scaleToZeroAfter": "5m"});
        assert_eq!(imported.app()["scaling"], scaling);
        assert_eq!(imported.app()["revisions"][0]["workload"], json!({"name": "shop"}));
        assert_eq!(imported.app()["routes"], json!([{"hosts": ["shop.example.com"]}]));
        assert_eq!(imported.lost(), ["spec.scaleTargetRef.port"]);
    }
}

#[test]
fn what_has_no_counterpart_is_listed_and_no_route_is_widened() {
    let spec = format!(
        "{TARGET}, hosts: ['*', a.example.com], headers: [{{name: x-any}}], replicas: {{mni: 1}}, \
         initialCooldownPeriod: 60, coldStartTimeoutFailoverRef: {{service: sorry, port: 80}}"
    );
    let imported = import(http_scaled_object(&spec) + SERVICE);
    assert_eq!(imported.app()["routes"], Value::Null);
    let lost = [
        "kind",
        "spec.replicas.mni",
        "spec.initialCooldownPeriod",
        "spec.hosts",
        "spec.headers",
        "spec.coldStartTimeoutFailoverRef",
    ];
    assert_eq!(imported.lost(), lost);
}

#[test]
fn an_interceptor_route_takes_its_workload_and_bounds_from_its_scaled_object() {
    let route = "target: {service: web, port: 80}, scalingMetric: {concurrency: {targetValue: 5}}, \
                 rules: [{hosts: ['*.example.com'], paths: [{value: /api}]}]";
    let route = object("http.keda.sh/v1beta1", "InterceptorRoute", route);
    let scaled = "scaleTargetRef: {name: backend}, maxReplicaCount: 4, cooldownPeriod: 30, \
                  triggers: [{type: cron}, {type: external-push, metadata: {interceptorRoute: shop}}]";
    let imported =
        import(route.clone() + &object("keda.sh/v1alpha1", "ScaledObject", scaled) + SERVICE);
    let app = imported.app();
    assert_eq!(
        app["revisions"],
        json!([{"name": "v1", "workload": {"name": "backend"}, "port": 3000}])
    );
    assert_eq!(app["routes"], json!([{"hosts": ["*.example.com"], "paths": ["/api"]}]));
    let scaling = json!({"maxScale": 4, "target": 5.0, "targetUtilization": 100.0, "scaleToZeroAfter": "30s"});
    assert_eq!(app["scaling"], scaling);
    assert_eq!(imported.lost(), ["kind", "spec.triggers"]);

    let alone = import(route);
    assert!(alone.code == Some(1) && alone.err.contains("its ScaledObject"), "{}", alone.err);
}
