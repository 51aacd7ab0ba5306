//! The Lease that names the leader. Every write is conditional on the version that was read.

use std::time::Duration;

use k8s_openapi::api::coordination::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::GetParams;
use kube::core::Request;
use serde_json::json;

use super::{Api, ApiError, Priority, Write, requests, resource};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// This is `None` while the Lease does not exist.
    pub version: Option<String>,
    pub holder: Option<String>,
    /// Kubernetes calls this `leaseTransitions`.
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
    /// The Lease has a client of its own, so that a renewal never queues behind other calls.
    api: Api,
    leases: Request,
    name: String,
    duration: Duration,
}

impl Leases {
    pub fn new(namespace: &str, name: &str, duration: Duration) -> Self {
        let leases = requests(&resource("coordination.k8s.io/v1", "Lease"), Some(namespace));
        Self { api: Api::default(), leases, name: name.into(), duration }
    }

    pub async fn read(&self) -> Result<Lease, ApiError> {
        let request = self.leases.get(&self.name, &GetParams::default());
        match self.api.call::<v1::Lease>(Priority::Normal, request).await {
            Err(error) if error.code() == Some(404) => Ok(Lease::default()),
            result => result.map(Lease::from),
        }
    }

    /// Returns `false` if someone else wrote first.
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
        let written = if read.version.is_some() {
            self.api.patch(&self.leases, &self.name, &lease).await
        } else {
            self.api.write(Write::create(self.leases.url_path.clone(), lease)).await
        };
        match written {
            Err(error) if error.code() == Some(409) => Ok(false),
            result => result.map(|()| true),
        }
    }
}
