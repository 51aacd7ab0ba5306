//! Labels and annotations: the user's own are kept, and Knative's are translated or noted.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cloud_run;
use crate::app::annotations::PREFIX as AUTOSCALING;
use crate::app::import::object::Object;
use crate::app::manifest::METADATA;

/// Tools write keys with these prefixes for themselves, so they are dropped without a note.
const BOOKKEEPING: [&str; 16] = [
    "client.knative.dev/",
    "cloud.googleapis.com/location",
    "kubectl.kubernetes.io/last-applied-configuration",
    "run.googleapis.com/build-",
    "run.googleapis.com/client-",
    "run.googleapis.com/ingress-status",
    "run.googleapis.com/launch-stage",
    "run.googleapis.com/operation-id",
    "run.googleapis.com/satisfiesPz",
    "run.googleapis.com/startupProbeType",
    "run.googleapis.com/urls",
    "serving.knative.dev/configuration",
    "serving.knative.dev/creator",
    "serving.knative.dev/lastModifier",
    "serving.knative.dev/rout",
    "serving.knative.dev/service",
];

#[derive(Clone, Default)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn read(object: &Object<'_>, path: &str) -> Result<Self, String> {
        if let Some(node) = object.find(path) {
            object.note_others(node, path, &METADATA);
        }
        let map = |name| object.optional(&format!("{path}.{name}")).map(Option::unwrap_or_default);
        Ok(Self { labels: map("labels")?, annotations: map("annotations")? })
    }

    /// Drops whatever only Knative would act on. Remove the translated keys before calling it.
    pub fn drop_knative_keys(&mut self, object: &Object<'_>, path: &str) {
        for (name, map) in [("labels", &mut self.labels), ("annotations", &mut self.annotations)] {
            map.retain(|key, _| {
                if BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)) {
                    return false;
                }
                let Some(why) = why_dropped(key) else { return true };
                object.note(&format!("{path}.{name}.{key}"), why);
                false
            });
        }
    }

    pub fn to_json(&self, name: Option<&str>, namespace: Option<&str>) -> Value {
        let filled = |map: &BTreeMap<_, _>| (!map.is_empty()).then(|| json!(map));
        let fields = [
            ("name", name.map(Value::from)),
            ("namespace", namespace.map(Value::from)),
            ("labels", filled(&self.labels)),
            ("annotations", filled(&self.annotations)),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn why_dropped(key: &str) -> Option<&'static str> {
    let (domain, name) = key.split_once('/')?;
    if key.starts_with(AUTOSCALING) {
        Some("counts only among the annotations of spec.template; move it there")
    } else if domain == "queue.sidecar.serving.knative.dev" {
        Some("is for Knative's sidecar, and wakegate has none")
    } else if domain.ends_with(".knative.dev") {
        Some("is a Knative setting with no counterpart in wakegate")
    } else if domain == cloud_run::DOMAIN {
        Some(cloud_run::remedy(name))
    } else {
        None
    }
}
