//! A Secret's certificates and key. Its other entries are dropped on arrival.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{Meta, Object};

#[derive(Clone, Deserialize)]
#[serde(from = "RawSecret")]
pub struct Secret {
    meta: Meta,
    pub data: BTreeMap<String, Vec<u8>>,
}

#[derive(Deserialize)]
struct RawSecret {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, Option<ByteString>>,
}

impl From<RawSecret> for Secret {
    fn from(mut raw: RawSecret) -> Self {
        let take = |key: &str| Some((key.into(), raw.data.remove(key)??.0));
        let data = ["tls.crt", "tls.key", "ca.crt"].into_iter().filter_map(take).collect();
        Self { meta: raw.metadata, data }
    }
}

impl Object for Secret {
    const FIELDS: Option<&str> = Some("type!=helm.sh/release.v1");

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
