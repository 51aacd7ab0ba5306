use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{constraints, definition};
use crate::app::validate::out_of_range;

/// Every schema under `spec` and `status`, by path.
fn fields() -> BTreeMap<String, Value> {
    let mut root = definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    let mut fields = BTreeMap::new();
    for top in ["spec", "status"] {
        constraints::visit(top, &mut root["properties"][top], &mut |path, schema| {
            fields.insert(path.to_owned(), schema.clone());
        });
    }
    fields
}

#[test]
fn every_field_is_described() {
    for (path, schema) in fields().iter().filter(|(path, _)| !path.ends_with("[]")) {
        assert!(schema["description"].is_string(), "{path} needs a doc comment");
    }
}

#[test]
fn nothing_that_reaches_wakegates_own_machine_is_offered() {
    for path in fields().keys() {
        let local = [".process", ".endpoints", "File", "Dir"];
        assert!(!local.iter().any(|end| path.ends_with(end)), "{path} needs #[schemars(skip)]");
    }
}

#[test]
fn every_limit_is_on_a_field_that_exists() {
    let fields = fields();
    for (end, _) in constraints::table() {
        assert!(fields.keys().any(|path| path.ends_with(end)), "{end}");
    }
}

#[test]
fn the_ranges_of_scaling_are_those_of_validation() {
    let mut compared = 0;
    for (path, schema) in fields() {
        let direct = path.strip_prefix("spec.scaling.").filter(|name| !name.contains('.'));
        let Some(name) = direct else { continue };
        let (Some(low), Some(high)) = (schema["minimum"].as_f64(), schema["maximum"].as_f64())
        else {
            continue;
        };
        let passes = |value: f64| {
            let spec = format!("{{{}: {value}}}", json!(name));
            serde_json::from_str(&spec).is_ok_and(|spec| out_of_range(&spec).is_empty())
        };
        let verdicts = [low - 1.0, low, high, high + 1.0].map(passes);
        assert_eq!(verdicts, [false, true, true, false], "{name}");
        compared += 1;
    }
    assert!(compared >= 9);
}
