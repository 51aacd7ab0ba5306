//! A HorizontalPodAutoscaler, which would compete with wakegate for its target's scale.

use serde::Deserialize;

use super::{Meta, Object, Owner};

#[derive(Clone, Deserialize)]
pub struct Hpa {
    metadata: Meta,
    spec: HpaSpec,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HpaSpec {
    scale_target_ref: Owner,
}

impl Hpa {
    pub fn key(kind: &str, name: &str) -> String {
        format!("{kind}/{name}")
    }
}

impl Object for Hpa {
    const OPTIONAL: bool = true;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn keys(&self) -> Vec<String> {
        let target = &self.spec.scale_target_ref;
        vec![Self::key(&target.kind, &target.name)]
    }
}
