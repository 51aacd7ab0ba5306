//! The Lease that names the leader. Every write is conditional on the version that was read.

use std::time::Duration;

use k8s_openapi::api::coordination::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::json;

use super::{Api, ApiError, MANAGER};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// `None` while there is no such object.
    pub version: Option<String>,
    pub holder: Option<String>,
    /// Its `leaseTransitions`.
    pub epoch: u64,
}

impl From<v1::Lease> for Lease {
    fn from(lease: v1::Lease) -> Self {
        let spec = lease.spec.unwrap_or_default();
        Self {
            version: lease.metadata.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            epoch: spec.lease_transitions.and_then(|epoch| epoch.try_into().ok()).unwrap_or(0),
        }
    }
}

/// Reads and writes one Lease.
pub struct Leases {
    /// Its own, so that a renewal never queues behind writes of the scale.
    api: Api,
    collection: String,
    name: String,
    duration: Duration,
}

impl Leases {
    pub fn new(namespace: &str, name: &str, duration: Duration) -> Self {
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        Self { api: Api::default(), collection, name: name.into(), duration }
    }

    pub async fn read(&self) -> Result<Lease, ApiError> {
        match self.api.get::<v1::Lease>(&format!("{}/{}", self.collection, self.name)).await {
            Err(error) if error.code() == Some(404) => Ok(Lease::default()),
            result => result.map(Lease::from),
        }
    }

    /// Gives whether it was written, which it is not if someone else wrote first.
    pub async fn write(
        &self,
        read: &Lease,
        holder: Option<&str>,
        epoch: u64,
    ) -> Result<bool, ApiError> {
        let now = MicroTime(Timestamp::now());
        let mut lease = json!({
            "metadata": {"name": self.name, "resourceVersion": read.version},
            "spec": {
                "holderIdentity": holder,
                "leaseTransitions": epoch,
                "leaseDurationSeconds": self.duration.as_secs(),
                "renewTime": now,
            },
        });
        if epoch != read.epoch {
            lease["spec"]["acquireTime"] = json!(now);
        }
        let written: Result<v1::Lease, _> = if read.version.is_some() {
            self.api.patch(&self.collection, &self.name, &lease).await
        } else {
            let params = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
            let body = lease.to_string().into_bytes();
            self.api.call(Request::new(&self.collection).create(&params, body)).await
        };
        match written {
            Err(error) if error.code() == Some(409) => Ok(false),
            result => result.map(|_| true),
        }
    }
}
