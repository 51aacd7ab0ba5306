//! Any text gives Apps, or faults that fit on a line. A sound App reads back from its own JSON.
#![no_main]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use wakegate::app::yaml::Diagnostic;
use wakegate::app::{App, Origin, manifest};
use wakegate::route::Table;

fn apps(text: &str) -> impl Iterator<Item = Result<App, Vec<Diagnostic>>> {
    manifest::objects(text).filter_map(|object| match object {
        Ok(object) => Some(manifest::entry(&object, Origin::File { dir: Path::new("/srv") })?.app),
        Err(fault) => Some(Err(vec![fault])),
    })
}

fn put_to_use(app: &App) {
    let mut table = Table::default();
    app.spec.routes.iter().for_each(|route| table.insert(route, ()));
    for revision in &app.spec.revisions {
        assert_eq!(app.scaling(revision, &BTreeMap::new()).1, [""; 0]);
        app.timetable(revision).at(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    }
    let json = serde_json::json!({
        "apiVersion": "wakegate.dev/v1alpha1",
        "kind": "App",
        "metadata": {"name": &*app.id.name, "namespace": &*app.id.namespace},
        "spec": app.spec,
    });
    // No routes are written as no field, which means the default route.
    if !app.spec.routes.is_empty() {
        assert_eq!(apps(&json.to_string()).collect::<Vec<_>>(), [Ok(app.clone())]);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for app in apps(text) {
        match app {
            Ok(app) => put_to_use(&app),
            Err(faults) => {
                assert!(!faults.is_empty());
                for fault in faults {
                    assert!(!fault.describe(Path::new("f")).contains(char::is_control));
                }
            }
        }
    }
});
