//! What is carried over.

use serde_json::{Value, json};

use super::{TEMPLATE, annotated, import, run, service, with_pod};

#[test]
fn the_example_becomes_a_deployment_and_an_app() {
    let imported = run(&["-f", "config/knative.yaml", "--domain", "example.com"], "");
    assert_eq!(imported.err, "");
    let metadata = json!({"name": "hello", "namespace": "default"});
    let labels = json!({"wakegate.dev/app": "hello", "wakegate.dev/revision": "latest"});
    let pod = json!({
        "containers": [{
            "name": "user-container",
            "image": "wakegate:0.1.0",
            "args": ["sample"],
            "env": [
                {"name": "PORT", "value": "8080"},
                {"name": "K_SERVICE", "value": "hello"},
                {"name": "K_CONFIGURATION", "value": "hello"},
                {"name": "K_REVISION", "value": "latest"},
            ],
            "ports": [{"name": "user-port", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}},
            "lifecycle": {"preStop": {"sleep": {"seconds": 30}}},
        }],
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 330,
    });
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }});
    let app = json!({"apiVersion": "wakegate.dev/v1alpha1", "kind": "App", "metadata": metadata, "spec": {
        "service": {"name": "hello", "port": 80},
        "routes": [
            {"hosts": ["hello.default.example.com"]},
            {"hosts": ["current-hello.default.example.com"], "revision": "latest"},
        ],
        "revisions": [{"name": "latest", "port": 8080, "workload": {"name": "hello"}}],
        "scaling": {"activationScale": 2, "maxScale": 10, "concurrencyLimit": 20},
        "hold": {"timeout": "1m"},
        "timeouts": {"responseStart": "1m"},
    }});
    assert_eq!(imported.objects(), [deployment, app]);
}

#[test]
fn a_live_split_keeps_its_weights_hosts_and_the_older_revisions_own_image() {
    let imported = run(&["-f", "tests/local/import/live.yaml"], "");
    let app = imported.app();
    let older = json!({"name": "shop-00001", "workload": {"name": "shop-00001"}, "weight": 90,
        "port": 3000, "scaling": {"concurrencyLimit": 10, "target": 5.0}});
    let newer = json!({"name": "shop-00002", "workload": {"name": "shop"}, "weight": 10,
        "port": 8080, "scaling": {"minScale": 1}});
    assert_eq!(app["revisions"], json!([older, newer]));
    let tagged = json!({"hosts": ["next.shop-store.example.com"], "revision": "shop-00002"});
    let routes =
        json!([{"hosts": ["shop-store.example.com"]}, tagged, {"hosts": ["shop.example.org"]}]);
    assert_eq!(app["routes"], routes);
    assert_eq!(app["timeouts"], json!({"responseStart": "10m"}));

    let objects = imported.objects();
    let container = |index: usize| &objects[index]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container(0)["image"], format!("shop@sha256:{}", "1".repeat(64)));
    assert_eq!(container(1)["readinessProbe"]["tcpSocket"]["port"], 8080);
    assert_ne!(objects[0]["spec"]["selector"], objects[1]["spec"]["selector"]);
    let metadata = json!({"name": "shop", "namespace": "store", "labels": {"team": "store"}});
    assert_eq!(objects[1]["metadata"], metadata);
    assert!(!imported.out.contains("knative"), "{}", imported.out);
    let lost = ["spec.timeoutSeconds", "spec.template.spec.timeoutSeconds", "spec.traffic"];
    assert_eq!(imported.lost(), lost);
}

#[test]
fn the_container_with_the_port_serves_and_every_container_waits_at_its_end() {
    let imported = import(with_pod(
        "timeoutSeconds: 10, idleTimeoutSeconds: 5, containers: [{image: helper}, \
         {image: shop, ports: [{name: h2c, containerPort: 9000}], livenessProbe: {grpc: {}}}]",
    ));
    let (pod, app) = (imported.pod(), imported.app());
    let (helper, shop) = (&pod["containers"][0], &pod["containers"][1]);
    assert_eq!(shop["env"][0], json!({"name": "PORT", "value": "9000"}));
    assert_eq!(shop["livenessProbe"], json!({"grpc": {"port": 9000}}));
    assert_eq!(shop["readinessProbe"], json!({"tcpSocket": {"port": 9000}}));
    assert_eq!(
        (&helper["env"][0]["name"], &helper["readinessProbe"]),
        (&json!("K_SERVICE"), &Value::Null)
    );
    assert_ne!(helper["name"], shop["name"]);
    for container in [helper, shop] {
        assert_eq!(container["lifecycle"]["preStop"]["sleep"]["seconds"], 10);
    }
    assert_eq!(pod["terminationGracePeriodSeconds"], 20);
    assert_eq!(app["revisions"][0]["protocol"], "h2c");
    assert_eq!(app["timeouts"], json!({"responseStart": "10s", "stall": "5s"}));
}

#[test]
fn values_mean_what_kubernetes_would_read_and_text_stays_text() {
    let texts =
        ["no", "on", "1.10", "0755", "1e3", "null", "", " a: #b ", "two\nlines\n", "é\t'\""];
    let imported = import(with_pod(&format!(
        "automountServiceAccountToken: no, volumes: [{{name: v, secret: {{defaultMode: 0440}}}}], \
         containers: [{{image: shop, args: {}, livenessProbe: {{tcpSocket: {{port: '81'}}}}, \
         resources: {{limits: {{cpu: 0.5, memory: 1024}}}}}}]",
        json!(texts)
    )));
    let pod = imported.pod();
    assert_eq!(pod["containers"][0]["args"], json!(texts));
    assert_eq!(
        pod["containers"][0]["resources"]["limits"],
        json!({"cpu": "0.5", "memory": "1024"})
    );
    assert_eq!(pod["containers"][0]["livenessProbe"]["tcpSocket"]["port"], 81);
    assert_eq!(pod["volumes"][0]["secret"]["defaultMode"], 0o440);
    assert_eq!(pod["automountServiceAccountToken"], false);
    // A reader of YAML 1.1, as Kubernetes is, would take these for other types.
    assert!(!["- no\n", "- on\n", "- 0755\n"].iter().any(|bare| imported.out.contains(bare)));
}

#[test]
fn annotations_become_settings() {
    let settings = [
        ("minScale", "150"),
        ("metric", "rps"),
        ("window", "10s"),
        ("scale-to-zero-pod-retention-period", "1m"),
    ];
    let scaling = json!({"minScale": 150, "maxScale": i32::MAX, "metric": "rps", "window": "10s",
        "scaleToZeroAfter": "1m10s"});
    assert_eq!(import(annotated(&settings)).app()["scaling"], scaling);
}

#[test]
fn a_cluster_local_service_gets_no_route() {
    let label = "name: shop, labels: {networking.knative.dev/visibility: cluster-local}";
    let tagged = format!("{TEMPLATE}, traffic: [{{percent: 100, tag: next}}]");
    let by_address =
        service("name: shop", &tagged) + "status: {url: 'http://shop.default.svc.cluster.local'}";
    for imported in [import(service(label, &tagged)), run(&["-f", "-"], by_address)] {
        assert_eq!(imported.app()["routes"], Value::Null);
        assert_eq!(imported.app()["service"]["name"], "shop");
        assert_eq!(imported.lost(), ["spec.traffic[0].tag"]);
    }
}

#[test]
fn a_host_that_knative_keeps_inside_the_cluster_is_not_published_by_a_domain() {
    let internal = "status: {url: 'http://shop.default.svc.cluster.local'}";
    let imported = import(service("name: shop", TEMPLATE) + internal);
    assert_eq!(imported.app()["routes"], Value::Null);
    assert_eq!(imported.lost(), ["status.url"]);
}

#[test]
fn a_cluster_local_tag_of_a_public_service_gets_no_route() {
    let tagged = format!("{TEMPLATE}, traffic: [{{percent: 100, tag: next}}]");
    let input = service("name: shop", &tagged)
        + "status: {url: 'https://shop.default.example.com', \
           traffic: [{tag: next, url: 'http://next-shop.default.svc.cluster.local'}]}";
    for imported in [import(&input), run(&["-f", "-"], &input)] {
        assert_eq!(imported.app()["routes"], json!([{"hosts": ["shop.default.example.com"]}]));
        assert_eq!(imported.lost(), ["spec.traffic[0].tag"]);
    }
}

#[test]
fn several_files_and_documents_come_out_in_order() {
    let input = service("name: b", TEMPLATE) + &service("name: a, namespace: own", TEMPLATE);
    let imported = run(&["-f", "-", "-f", "config/knative.yaml", "-n", "given"], input);
    let id = |o: &Value| format!("{}/{}", o["metadata"]["namespace"], o["metadata"]["name"]);
    let ids: Vec<_> = imported.objects().iter().map(|o| id(o).replace('"', "")).collect();
    assert_eq!(ids, ["given/b", "given/b", "own/a", "own/a", "default/hello", "default/hello"]);
    let unplaced = import(service("name: shop", TEMPLATE)).objects();
    assert_eq!(unplaced[0]["metadata"], json!({"name": "shop"}));
}

#[test]
fn a_service_that_is_given_again_gains_a_revision_and_takes_the_last_traffic() {
    for (names, [old, new]) in
        [(["blue", "green"], ["blue", "green"]), (["", ""], ["shop-00001", "shop-00002"])]
    {
        let applied = |version: usize, traffic: &str| {
            let (name, pod) =
                (names[version], format!("containers: [{{image: 'shop:{version}'}}]"));
            let template = format!("template: {{metadata: {{name: '{name}'}}, spec: {{{pod}}}}}");
            service("name: shop", &format!("{template}, traffic: [{traffic}]"))
        };
        let split =
            format!("{{revisionName: {old}, percent: 80}}, {{revisionName: {new}, percent: 20}}");
        let twice = applied(0, "") + &applied(1, "");
        for (input, weights) in [(twice.clone(), [0, 100]), (twice + &applied(1, &split), [80, 20])]
        {
            let imported = import(input);
            assert_eq!((imported.err.as_str(), imported.objects().len()), ("", 3));
            for (index, name) in [old, new].into_iter().enumerate() {
                let (revision, made) =
                    (&imported.app()["revisions"][index], &imported.objects()[index]);
                assert_eq!(
                    (&revision["name"], &revision["weight"]),
                    (&json!(name), &json!(weights[index]))
                );
                assert_eq!(revision["workload"]["name"], made["metadata"]["name"]);
                let image = &made["spec"]["template"]["spec"]["containers"][0]["image"];
                assert_eq!(*image, format!("shop:{index}"));
            }
        }
    }
}
