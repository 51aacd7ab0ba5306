//! The objects of the scripted API server, with versions and a log for watches. It has no
//! controllers: a pod comes or goes only when a test says so.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// The plural of the kind, the namespace and the name.
pub type Key = (String, String, String);

pub struct Event {
    pub plural: String,
    pub kind: &'static str,
    pub object: Value,
}

#[derive(Default)]
pub struct Store {
    pub objects: BTreeMap<Key, Value>,
    /// Each event's version is its place here, counted from 1.
    pub log: Vec<Event>,
}

pub fn key_of(object: &Value) -> Key {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let plural = text(&object["kind"]).to_lowercase() + "s";
    (plural, text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// A JSON merge patch, as in RFC 7386.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut target[name], value),
        }
    }
}

impl Store {
    /// Creates or replaces an object.
    pub fn put(&mut self, mut object: Value) -> Value {
        let (key, version) = (key_of(&object), self.log.len() + 1);
        let old = self.objects.get(&key);
        let uid = old
            .map_or_else(|| json!(format!("{version:08}")), |old| old["metadata"]["uid"].clone());
        object["metadata"]["uid"] = uid;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let kind = if old.is_some() { "MODIFIED" } else { "ADDED" };
        self.log.push(Event { plural: key.0.clone(), kind, object: object.clone() });
        self.objects.insert(key, object.clone());
        object
    }

    pub fn delete(&mut self, key: &Key) -> Option<Value> {
        let mut object = self.objects.remove(key)?;
        object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
        self.log.push(Event { plural: key.0.clone(), kind: "DELETED", object: object.clone() });
        Some(object)
    }

    /// The error is the response's status code. A patch that names a version applies only to that
    /// version.
    pub fn patch(&mut self, key: &Key, patch: &Value) -> Result<Value, u16> {
        let mut object = self.objects.get(key).ok_or(404_u16)?.clone();
        let before = object.clone();
        match patch {
            Value::Array(operations) => {
                for operation in operations {
                    let steps = operation["path"].as_str().unwrap().split('/').skip(1);
                    *steps.fold(&mut object, |node, step| &mut node[step]) =
                        operation["value"].clone();
                }
            }
            _ => merge(&mut object, patch),
        }
        if object["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
            return Err(409);
        }
        Ok(if object == before { object } else { self.put(object) })
    }
}

/// The scale subresource of a workload.
pub fn scale_of(workload: &Value) -> Value {
    let labels = workload["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let selector: Vec<_> =
        labels.iter().map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
    let replicas = &workload["spec"]["replicas"];
    json!({
        "metadata": workload["metadata"],
        "spec": {"replicas": replicas},
        "status": {"replicas": replicas, "selector": selector.join(",")},
    })
}
