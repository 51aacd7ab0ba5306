//! Whatever manifest is imported without an error gives Apps that the cluster accepts.
#![no_main]

use std::path::Path;

use wakegate::app::import::{Options, import};
use wakegate::app::{AppId, Origin, validate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let imported = import(&[(Path::new("f"), text.into())], &Options::default());
    for line in imported.notes.iter().chain(&imported.errors) {
        assert!(!line.contains(char::is_control), "{line:?}");
    }
    for app in imported.objects.iter().filter(|object| object["kind"] == "App") {
        let id = AppId::new("default", app["metadata"]["name"].as_str().unwrap());
        let spec = serde_json::from_value(app["spec"].clone()).unwrap();
        validate(id, spec, Origin::Cluster).unwrap();
    }
});
