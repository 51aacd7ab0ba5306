//! Tells a workload's own pods from others that its selector happens to match.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kube::api::GetParams;

use super::target::Target;
use crate::app::Blocker;
use crate::cluster::{
    ApiError, Meta, Owner, Pod, Priority, Workload, WorkloadKind, requests, resource,
};
use crate::sync::{Task, spawn_scoped};

const RIGHTS: &str = "get Deployments, ReplicaSets and StatefulSets";
/// The longest chain of owners is a pod's ReplicaSet, its Deployment, and the object that owns
/// that.
const LONGEST_CHAIN: usize = 3;

/// The lookups of those pod controllers that have to be read from the API server, by their UID.
#[derive(Default)]
pub struct OwnerLookups(BTreeMap<Arc<str>, Lookup>);

struct Lookup {
    outcome: Outcome,
    _task: Task,
}

/// This is `None` until the lookup has ended for the first time.
type Outcome = Rc<RefCell<Option<Ownership>>>;

struct Ownership {
    own: bool,
    /// This is set if the controller cannot be read, so that `own` is only a guess.
    blocker: Option<Blocker>,
}

impl OwnerLookups {
    pub fn is_pending(&self) -> bool {
        self.0.values().any(|lookup| lookup.outcome.borrow().is_none())
    }

    /// An unknown owner blocks a scale-down, because counting another workload's pod could make
    /// Kubernetes remove a busy one.
    pub fn blocker(&self) -> Option<Blocker> {
        self.0.values().find_map(|lookup| lookup.outcome.borrow().as_ref()?.blocker.clone())
    }

    /// Drops the pods that are not known to belong to `workload`.
    pub fn keep_own(&mut self, target: &Rc<Target>, workload: &Meta, pods: &mut Vec<Rc<Pod>>) {
        let mut before = std::mem::take(&mut self.0);
        pods.retain(|pod| {
            let Some(owner) = pod.meta.controller() else {
                return target.kind == WorkloadKind::Custom;
            };
            if let Some(own) = is_own_by_name(target, workload, pod, owner) {
                return own;
            }
            let lookup = self.0.entry(owner.uid.clone()).or_insert_with(|| {
                before.remove(&owner.uid).unwrap_or_else(|| {
                    let outcome = Outcome::default();
                    let (target, workload) = (target.clone(), workload.uid.clone());
                    let task = look_up(target, workload, owner.clone(), outcome.clone());
                    Lookup { outcome, _task: spawn_scoped(task) }
                })
            });
            lookup.outcome.borrow().as_ref().is_some_and(|ownership| ownership.own)
        });
    }
}

/// Whether `pod` belongs to `workload`, if that can be told without asking the API server.
fn is_own_by_name(target: &Target, workload: &Meta, pod: &Pod, owner: &Owner) -> Option<bool> {
    match (target.kind, owner.workload_kind()) {
        _ if owner.uid == workload.uid => Some(true),
        (WorkloadKind::Deployment, WorkloadKind::ReplicaSet) => {
            // That is how a Deployment names the ReplicaSets it creates. It may also adopt others.
            let hash = pod.labels.get("pod-template-hash")?;
            (owner.name == format!("{}-{hash}", workload.name)).then_some(true)
        }
        (WorkloadKind::Custom, WorkloadKind::ReplicaSet | WorkloadKind::StatefulSet) => None,
        _ => Some(may_work_through(target, owner)),
    }
}

/// A custom kind may run its pods through further custom kinds, which cannot be followed.
fn may_work_through(target: &Target, owner: &Owner) -> bool {
    target.kind == WorkloadKind::Custom
        && owner.kind != target.spec.kind
        && !["v1", "apps/v1", "batch/v1"].contains(&owner.api_version.as_str())
}

async fn look_up(target: Rc<Target>, workload: Arc<str>, owner: Owner, outcome: Outcome) {
    loop {
        let result = leads_to(&target, &workload, owner.clone()).await;
        if result.as_ref().is_err_and(|error| !error.is_refusal()) {
            target.wait_to_retry(false).await;
            continue;
        }
        let blocker = result.as_ref().err().map(|error| match error.code() {
            // The controller has been deleted, and its pods are about to be.
            Some(404) => Blocker::Stale,
            _ => Blocker::Unreadable { rights: RIGHTS, cause: error.to_string() },
        });
        let is_settled = blocker.is_none();
        // Where the chain of controllers proves nothing, a custom kind's selector decides.
        let own = result.ok().flatten().unwrap_or(target.kind == WorkloadKind::Custom);
        outcome.replace(Some(Ownership { own, blocker }));
        (target.refresh)();
        if is_settled {
            return;
        }
        target.wait_to_retry(true).await;
    }
}

/// Follows the chain of controllers, and says whether it reaches `workload`. Returns `None` if it
/// ends at a built-in workload that has no owner.
async fn leads_to(
    target: &Target,
    workload: &str,
    mut owner: Owner,
) -> Result<Option<bool>, ApiError> {
    for _ in 0..LONGEST_CHAIN {
        if owner.workload_kind() == WorkloadKind::Custom {
            break;
        }
        let resource = resource(&owner.api_version, &owner.kind);
        let request =
            requests(&resource, Some(target.namespace())).get(&owner.name, &GetParams::default());
        let object: Workload = target.api().call(Priority::Normal, request).await?;
        match object.scale.meta.controller() {
            Some(next) if *next.uid == *workload => return Ok(Some(true)),
            Some(_) if target.kind != WorkloadKind::Custom => break,
            Some(next) => owner = next.clone(),
            None => return Ok(None),
        }
    }
    Ok(Some(may_work_through(target, &owner)))
}
