//! Tells a workload's own pods from others that its selector happens to match.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Flavor, Shared};
use crate::app::Blocker;
use crate::cluster::{ApiError, Limit, Meta, Owner, Pod, Resource, Workload};
use crate::sync::{Task, spawn_scoped};

const RIGHTS: &str = "get Deployments, ReplicaSets and StatefulSets";
const RETRY: Duration = Duration::from_secs(2);
/// A pod's ReplicaSet, its Deployment, and the object that owns that.
const LONGEST_CHAIN: usize = 3;

/// By the UID of a pod's controller, for those whose name does not settle the matter.
#[derive(Default)]
pub(super) struct Owners(BTreeMap<Arc<str>, Lookup>);

struct Lookup {
    verdict: Option<Verdict>,
    _task: Task,
}

struct Verdict {
    own: bool,
    /// Set where `own` is a guess, since the controller cannot be read.
    doubt: Option<Blocker>,
}

impl Owners {
    pub fn is_pending(&self) -> bool {
        self.0.values().any(|lookup| lookup.verdict.is_none())
    }

    /// With a pod of another workload in the count, a lower scale could remove a busy one.
    pub fn doubt(&self) -> Option<Blocker> {
        self.0.values().find_map(|lookup| lookup.verdict.as_ref()?.doubt.clone())
    }

    /// Drops the pods that are not known to belong to `workload`.
    pub fn keep_own(&mut self, shared: &Rc<Shared>, workload: &Meta, pods: &mut Vec<Rc<Pod>>) {
        let mut before = std::mem::take(&mut self.0);
        pods.retain(|pod| {
            let Some(owner) = pod.meta.controller() else { return shared.flavor == Flavor::Custom };
            if let Some(own) = evident(shared, workload, pod, owner) {
                return own;
            }
            let lookup = self.0.entry(owner.uid.clone()).or_insert_with(|| {
                before.remove(&owner.uid).unwrap_or_else(|| {
                    let task = shared.clone().look_up(workload.uid.clone(), owner.clone());
                    Lookup { verdict: None, _task: spawn_scoped(task) }
                })
            });
            lookup.verdict.as_ref().is_some_and(|verdict| verdict.own)
        });
    }
}

/// Whether `pod` belongs to `workload`, if that can be told without asking the API server.
fn evident(shared: &Shared, workload: &Meta, pod: &Pod, owner: &Owner) -> Option<bool> {
    match (shared.flavor, Flavor::of(&owner.api_version, &owner.kind)) {
        _ if owner.uid == workload.uid => Some(true),
        (Flavor::Deployment, Flavor::ReplicaSet) => {
            // That is how a Deployment names the ReplicaSets it creates. It may also adopt others.
            let hash = pod.labels.get("pod-template-hash")?;
            (owner.name == format!("{}-{hash}", workload.name)).then_some(true)
        }
        (Flavor::Custom, Flavor::ReplicaSet | Flavor::StatefulSet) => None,
        _ => Some(shared.may_work_through(owner)),
    }
}

impl Shared {
    /// A custom kind may run its pods through further custom kinds, which cannot be followed.
    fn may_work_through(&self, owner: &Owner) -> bool {
        self.flavor == Flavor::Custom
            && owner.kind != self.target.kind
            && !["v1", "apps/v1", "batch/v1"].contains(&owner.api_version.as_str())
    }

    async fn look_up(self: Rc<Self>, workload: Arc<str>, owner: Owner) {
        loop {
            let result = self.leads_to(&workload, owner.clone()).await;
            if result.as_ref().is_err_and(|error| !error.is_refusal()) {
                tokio::time::sleep(RETRY).await;
                continue;
            }
            let doubt = result.as_ref().err().map(|error| match error.code() {
                // The controller has been deleted, and its pods are about to be.
                Some(404) => Blocker::Stale,
                _ => Blocker::Unreadable { rights: RIGHTS, cause: error.to_string() },
            });
            let is_settled = doubt.is_none();
            // Where the chain says nothing, a custom kind's selector is taken at its word.
            let own = result.ok().flatten().unwrap_or(self.flavor == Flavor::Custom);
            self.update(|state| {
                if let Some(lookup) = state.owners.0.get_mut(&owner.uid) {
                    lookup.verdict = Some(Verdict { own, doubt });
                }
            });
            if is_settled {
                return;
            }
            tokio::time::sleep(RETRY).await;
            self.cluster.api().turn(Limit::Retries, &self.owner()).await;
        }
    }

    /// Follows controllers upwards. `None` if they end at a built-in workload that nothing owns.
    async fn leads_to(&self, workload: &str, mut owner: Owner) -> Result<Option<bool>, ApiError> {
        for _ in 0..LONGEST_CHAIN {
            let Some(resource) = Resource::built_in(&owner.api_version, &owner.kind) else { break };
            let path = format!("{}/{}", resource.collection(Some(self.namespace())), owner.name);
            let object: Workload = self.cluster.api().get(&path).await?;
            match object.scale.meta.controller() {
                Some(next) if *next.uid == *workload => return Ok(Some(true)),
                Some(_) if self.flavor != Flavor::Custom => break,
                Some(next) => owner = next.clone(),
                None => return Ok(None),
            }
        }
        Ok(Some(self.may_work_through(&owner)))
    }
}
