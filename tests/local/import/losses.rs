//! What is listed as lost, and what is refused.

use serde_json::{Value, json};

use super::{TEMPLATE, annotated, import, run, service, with_pod};

#[test]
fn every_field_that_is_dropped_is_listed() {
    let input = service(
        "name: shop, annotations: {serving.knative.dev/rollout-duration: 60s, owner: store}",
        "trafic: [], traffic: [{percent: 100, tagg: a}], template: {\
         metadata: {annotations: {queue.sidecar.serving.knative.dev/resource-percentage: '20'}}, \
         spec: {containerConcurency: 1, containers: [{image: shop, \
           env: [{name: PORT, value: '1'}], readinessProbe: {httpGet: {paht: /}}}]}}",
    ) + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
    let imported = import(input);
    let lost = [
        "kind",
        "spec.trafic",
        "metadata.annotations.serving.knative.dev/rollout-duration",
        "spec.traffic[0].tagg",
        "spec.template.metadata.annotations.queue.sidecar.serving.knative.dev/resource-percentage",
        "spec.template.spec.containerConcurency",
        "spec.template.spec.containers[0].readinessProbe.httpGet.paht",
        "spec.template.spec.containers[0].env[0]",
    ];
    assert_eq!(imported.lost(), lost);
    assert!(
        imported
            .err
            .contains("<stdin>:5: spec.trafic: is not a known field; did you mean `traffic`?")
    );
    assert_eq!(imported.objects()[0]["metadata"]["annotations"], json!({"owner": "store"}));
}

#[test]
fn a_target_for_cpu_does_not_pass_for_requests() {
    let (class, target) = (("class", "hpa.autoscaling.knative.dev"), ("target", "80"));
    for settings in [&[class, target][..], &[class, target, ("metric", "cpu")]] {
        let imported = import(annotated(settings));
        assert_eq!(imported.app()["scaling"], Value::Null);
        assert_eq!(imported.lost().len(), settings.len(), "{}", imported.err);
    }
}

#[test]
fn a_revision_that_is_not_in_the_input_keeps_its_share_and_is_listed() {
    let traffic = "traffic: [{revisionName: shop-v1, percent: 100}]";
    let template = "template: {spec: {containers: [{image: shop}]}, \
                    metadata: {name: shop-v2, annotations: {autoscaling.knative.dev/min-scale: '3'}}}";
    let imported = import(service("name: shop", &format!("{template}, {traffic}")));
    let older = json!({"name": "shop-v1", "workload": {"name": "shop-v1"}, "weight": 100});
    let unrouted =
        json!({"name": "shop-v2", "workload": {"name": "shop-v2"}, "weight": 0, "port": 8080});
    assert_eq!(imported.app()["revisions"], json!([older, unrouted]));
    assert_eq!(imported.objects().len(), 2);
    assert_eq!(imported.lost(), ["spec.traffic[0].revisionName"]);
}

#[test]
fn a_host_that_had_to_be_assumed_is_listed() {
    let imported = run(&["-f", "-"], service("name: shop", TEMPLATE));
    assert_eq!(imported.app()["routes"], json!([{"hosts": ["shop.default.svc.cluster.local"]}]));
    assert!(imported.err.contains("give --domain"), "{}", imported.err);
}

#[test]
fn a_fault_names_its_place_and_nothing_is_printed() {
    let sound = service("name: sound", TEMPLATE);
    let at_pod = "<stdin>:5: spec.template.spec.";
    let named = |image| {
        let template =
            format!("metadata: {{name: v1}}, spec: {{containers: [{{image: {image}}}]}}");
        service("name: shop", &format!("template: {{{template}}}"))
    };
    let cases = [
        (with_pod("containers: []"), format!("{at_pod}containers: is required")),
        (with_pod("containers: [{name: a}]"), format!("{at_pod}containers[0].image: is required")),
        (with_pod("containers: [{image: a}, {image: b}]"), "none has a port".into()),
        (
            with_pod("containers: [{image: a, args: b}]"),
            format!("{at_pod}containers[0].args: found `b`"),
        ),
        (
            with_pod("timeoutSeconds: 5m, containers: [{image: a}]"),
            format!("{at_pod}timeoutSeconds"),
        ),
        (service("", TEMPLATE), "<stdin>:4: metadata.name: is required".into()),
        (service("name: Shop", TEMPLATE), "`Shop` is not a valid name".into()),
        (
            service("name: a", &format!("{TEMPLATE}, traffic: [{{percent: 90}}]")),
            "adds up to 90".into(),
        ),
        (annotated(&[("min-scale", "5"), ("max-scale", "2")]), "5 is above the maxScale".into()),
        (sound.replace("/v1", "/v1alpha1"), "write serving.knative.dev/v1".into()),
        (
            with_pod(&(0..1001).map(|n| format!("f{n}: 1, ")).collect::<String>()),
            "over 1000 fields".into(),
        ),
        (sound.clone(), "is given twice".into()),
        (named("a") + &named("b"), "given twice, to different templates".into()),
        (with_pod("containers: [{image:\u{a0}a}]"), "<stdin>:5: has U+00A0".into()),
        ("kind: [\n".into(), "not valid YAML".into()),
    ];
    for (input, expected) in cases {
        let imported = import(input + &sound);
        assert_eq!((imported.code, &*imported.out), (Some(1), ""), "{expected}");
        assert!(imported.err.contains(&expected), "{expected} is not in {}", imported.err);
    }
    for (imported, expected) in [
        (import(""), "no Knative Service was found"),
        (import(b"\xff\xfe"), "is not UTF-8"),
        (run(&["-f", "absent.yaml"], ""), "absent.yaml: cannot be read"),
    ] {
        assert_eq!(imported.code, Some(1));
        assert!(imported.err.contains(expected), "{expected} is not in {}", imported.err);
    }
}
