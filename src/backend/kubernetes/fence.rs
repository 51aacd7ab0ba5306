//! Makes sure that a lower scale which was sent, and not answered, cannot land later.
//!
//! Every write of the scale is conditional on the workload's version, so a new version voids it.
//! wakegate may change nothing but the scale, and writing the same one makes no new version. An
//! apply under a new field manager does, by adding that manager; the next change of the scale
//! removes it again.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Shared, State};
use crate::cluster::{Limit, MANAGER, Priority, Scale};
use crate::sync::{Task, spawn_scoped};

const RETRY: Duration = Duration::from_secs(1);
/// Twice the time after which an API server gives up on a request. Requests may be waiting for the
/// pods in question, so an outage must not keep them closed for good.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Fence {
    /// The latest version that the write can depend on.
    version: Box<str>,
    _task: Task,
}

impl State {
    /// Whether a write that is being fenced off can still land.
    pub(super) fn is_unsettled(&self) -> bool {
        let both = self.fence.as_ref().zip(self.scale.get());
        both.is_some_and(|(fence, scale)| fence.version == scale.meta.resource_version)
    }
}

impl Shared {
    pub(super) fn fence(self: &Rc<Self>) {
        self.update(|state| {
            state.fence = state.scale.get().filter(|scale| scale.replicas > 0).map(|scale| {
                let task = spawn_scoped(self.clone().move_on_from(scale.clone()));
                Box::new(Fence { version: scale.meta.resource_version.clone(), _task: task })
            });
        });
    }

    async fn move_on_from(self: Rc<Self>, Scale { meta, replicas, .. }: Scale) {
        let manager = format!("{MANAGER}-{}", meta.resource_version);
        let same = json!({
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": meta.name, "resourceVersion": meta.resource_version},
            "spec": {"replicas": replicas},
        });
        let collection = self.workload.collection().unwrap_or_default();
        let attempts = async {
            while self.with_state(|state| state.is_unsettled()) == Some(true) {
                let api = self.cluster.api();
                match api.apply_scale(&collection, &meta.name, &manager, &same).await {
                    Ok(scale) => self.update(|state| state.scale.learn(scale)),
                    Err(error) if error.code() == Some(409) => {
                        _ = self.read_scale(Priority::Normal).await
                    }
                    Err(error) => tracing::debug!("cannot fence {}: {error}", self.title()),
                }
                sleep(RETRY).await;
                api.turn(Limit::Retries, &self.owner()).await;
            }
        };
        let _either_way = timeout(PATIENCE, attempts).await;
        self.update(|state| state.fence = None);
    }
}
