//! Services and EndpointSlices, as ways to pods that do not pass wakegate.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::service::WholeSlice;
use super::{Meta, Object, SERVICE_LABEL, WholeMeta};
use crate::app::DIRECT;
use crate::cluster::selector::label_key;

/// The key of the Services whose EndpointSlices somebody else writes. No label has a space.
pub const NO_SELECTOR: &str = "no selector";

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WholeService")]
pub struct DirectService {
    meta: Meta,
    /// Its selector as keys of the pod index, or [`NO_SELECTOR`]. Empty if it is meant to be
    /// direct, or cannot lead to an App's pods.
    keys: Vec<String>,
}

impl DirectService {
    pub fn selects(&self, labels: &[Arc<str>]) -> bool {
        let is_among = |wanted: &String| labels.iter().any(|label| **label == **wanted);
        !self.keys.is_empty() && self.keys.iter().all(is_among)
    }
}

impl Object for DirectService {
    // Any one label will do, since the pods have them all.
    const ONE_KEY: bool = true;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn keys(&self) -> Vec<String> {
        self.keys.clone()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WholeSlice")]
pub struct DirectSlice {
    meta: Meta,
    pub service: String,
    addresses: Vec<String>,
}

impl Object for DirectSlice {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn keys(&self) -> Vec<String> {
        self.addresses.clone()
    }
}

#[derive(Deserialize)]
struct WholeService {
    metadata: WholeMeta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    r#type: String,
    selector: BTreeMap<String, String>,
}

impl From<WholeService> for DirectService {
    fn from(WholeService { metadata, spec }: WholeService) -> Self {
        let WholeMeta { mut meta, annotations, .. } = metadata;
        let is_meant = annotations.get(DIRECT).is_some_and(|value| value == "true");
        let leads_to_wakegate = meta.app().is_some();
        let leads_to_api_server = (&*meta.namespace, &*meta.name) == ("default", "kubernetes");
        let keys = if is_meant || spec.r#type == "ExternalName" {
            Vec::new()
        } else if !spec.selector.is_empty() {
            spec.selector.iter().map(|(key, value)| label_key(key, value)).collect()
        } else if leads_to_wakegate || leads_to_api_server {
            Vec::new()
        } else {
            vec![NO_SELECTOR.into()]
        };
        meta.owner_references = Box::default();
        Self { meta, keys }
    }
}

impl From<WholeSlice> for DirectSlice {
    fn from(WholeSlice { metadata, endpoints, .. }: WholeSlice) -> Self {
        let WholeMeta { mut meta, mut labels, .. } = metadata;
        // wakegate's own slices all name its replicas, and would crowd those few keys.
        let endpoints = endpoints.filter(|_| meta.app().is_none()).into_iter().flatten();
        meta.owner_references = Box::default();
        Self {
            meta,
            service: labels.remove(SERVICE_LABEL).unwrap_or_default(),
            addresses: endpoints.flat_map(|endpoint| endpoint.addresses).collect(),
        }
    }
}
