//! The CustomResourceDefinition of App, made from the types that read it.

mod constraints;
mod structural;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use super::{AppSpec, AppStatus};

pub const GROUP: &str = "wakegate.dev";
pub const API_VERSION: &str = "wakegate.dev/v1alpha1";
pub const KIND: &str = "App";
pub const PLURAL: &str = "apps";

pub fn definition() -> Value {
    let mut spec = structural::schema_of::<AppSpec>();
    constraints::apply(&mut spec);
    let schema = json!({
        "description": spec["description"],
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": structural::schema_of::<AppStatus>()},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "listKind": "AppList",
                "plural": PLURAL,
                "singular": "app",
                "shortNames": ["wgapp"],
            },
            "versions": [{
                "name": API_VERSION.rsplit('/').next(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns(),
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn columns() -> Value {
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    json!([
        {"name": "Ready", "type": "string", "jsonPath": ready("status")},
        {"name": "State", "type": "string", "jsonPath": ready("reason")},
        {"name": "Desired", "type": "integer", "jsonPath": ".status.desired"},
        {"name": "Pods", "type": "integer", "jsonPath": ".status.ready"},
        {"name": "Host", "type": "string", "jsonPath": ".spec.routes[0].hosts[0]", "priority": 1},
        {"name": "Service", "type": "string", "jsonPath": ".spec.service.name", "priority": 1},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Reason", "type": "string", "jsonPath": ready("message")},
    ])
}
