//! Makes sure that a scale-down which was sent, and got no response, cannot take effect later.
//!
//! Every write of the scale is conditional on the workload's resourceVersion, so a new version makes
//! it fail. wakegate may change nothing but the scale, and writing the same scale makes no new
//! version. An apply under a new field manager does, by adding that manager. The next change of the
//! scale removes the manager again.

use std::rc::Rc;
use std::time::Duration;

use kube::api::Patch;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::scale::ScaleClient;
use crate::cluster::{CallClass, MANAGER, Priority, Scale};
use crate::sync::{Task, spawn_scoped};

const RETRY: Duration = Duration::from_secs(1);
/// This is twice the time after which an API server gives up on a request. The drained pods get no
/// requests meanwhile, so an outage must not keep the fence up for good.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Fence {
    /// The latest version that the write can depend on.
    version: Box<str>,
    deadline: Instant,
    _task: Task,
}

impl Fence {
    /// Returns `None` at zero, where no write can lower the scale.
    pub fn start(client: &Rc<ScaleClient>) -> Option<Self> {
        let scale = client.get().filter(|scale| scale.replicas > 0)?;
        let (version, client) = (scale.meta.resource_version.clone(), client.clone());
        let deadline = Instant::now() + TIMEOUT;
        let _task = spawn_scoped(async move {
            if timeout_at(deadline, change_version(&client, scale)).await.is_err() {
                (client.target.refresh)();
            }
        });
        Some(Self { version, deadline, _task })
    }

    pub fn write_can_land(&self, client: &ScaleClient) -> bool {
        client.version().as_ref() == Some(&self.version) && Instant::now() < self.deadline
    }
}

async fn change_version(client: &ScaleClient, Scale { meta, replicas, .. }: Scale) {
    let manager = format!("{MANAGER}-{}", meta.resource_version);
    let same_scale = Patch::Apply(json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {"name": meta.name, "resourceVersion": meta.resource_version},
        "spec": {"replicas": replicas},
    }));
    while client.version().as_ref() == Some(&meta.resource_version) {
        match client.patch(Priority::Normal, &manager, &same_scale).await {
            Ok(()) => {}
            Err(error) if error.code() == Some(409) => _ = client.read(Priority::Normal).await,
            Err(error) => tracing::debug!("cannot fence {}: {error}", client.target),
        }
        sleep(RETRY).await;
        client.target.throttle(CallClass::Retry).await;
    }
}
