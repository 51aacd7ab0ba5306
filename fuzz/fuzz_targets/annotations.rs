//! Any annotations, as lines of NAME=VALUE, leave settings that can be scaled by.
#![no_main]

use wakegate::app::{AppId, Origin, validate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let spec = r#"{"revisions": [{"name": "v1", "workload": {"name": "shop"}}]}"#;
    let spec = serde_json::from_str(spec).unwrap();
    let app = validate(AppId::new("default", "shop"), spec, Origin::Cluster).unwrap();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let annotations = pairs.map(|(k, v)| (format!("autoscaling.knative.dev/{k}"), v.into()));
    let (scaling, _) = app.scaling(&app.spec.revisions[0], &annotations.collect());
    for floor in [1, scaling.min_scale, scaling.activation_scale, scaling.initial_scale] {
        assert!(floor <= scaling.max_scale);
    }
    assert!(scaling.target.is_finite() && scaling.target > 0.0);
    assert!((1..=3600).contains(&scaling.window.as_secs()));
});
