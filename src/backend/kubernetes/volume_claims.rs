//! Finds out whether a scale-down could delete PersistentVolumeClaims.
//!
//! A built-in workload says so in its spec. A custom kind may run its pods through StatefulSets,
//! which are watched because they delete claims whether or not they have a pod at that moment.

use std::rc::Rc;

use super::target::{Target, watch_blocker};
use crate::app::Blocker;
use crate::cluster::{
    Confirmation, EVERYTHING, Object, Owner, Pod, Scale, Subscription, Workload, WorkloadKind,
};

#[derive(Default)]
pub struct VolumeClaimCheck {
    /// This follows every StatefulSet in the namespace, but only while a custom kind is running.
    stateful_sets: Option<Box<Subscription<Workload>>>,
}

impl VolumeClaimCheck {
    /// `scale` is `None` at zero, where there is nothing to lower.
    pub fn check(
        &mut self,
        target: &Target,
        workload: &Workload,
        scale: Option<&Scale>,
        pods: &[Rc<Pod>],
    ) -> Option<Blocker> {
        let Some(scale) = scale.filter(|_| !target.spec.allow_claim_deletion) else {
            self.stateful_sets = None;
            return None;
        };
        if workload.deletes_claims {
            return Some(Blocker::DeletesClaims(target.to_string()));
        }
        if target.kind != WorkloadKind::Custom {
            return None;
        }
        let all = self.stateful_sets.get_or_insert_with(|| {
            let informer = target.cluster.workloads("apps/v1", "StatefulSet");
            Box::new(Subscription::new(&informer, target.namespace(), EVERYTHING, &target.refresh))
        });
        let mut sets = all.objects();
        sets.retain(|set| may_belong(set, scale, pods));
        // Some operators give each replica a StatefulSet, and scale down by deleting one.
        if let Some(set) =
            sets.iter().find(|set| set.deletes_claims || set.deletes_claims_with_itself)
        {
            return Some(Blocker::DeletesClaims(format!("StatefulSet {}", set.meta().name)));
        }
        watch_blocker(all, "list and watch StatefulSets")
            .or_else(|| pods.iter().find_map(|pod| pod_blocker(pod, &sets)))
            .or_else(|| (pods.is_empty() && sets.is_empty()).then_some(Blocker::NoPod))
    }

    pub fn confirmation(&self) -> Option<Confirmation> {
        self.stateful_sets.as_deref().map(Subscription::confirm_namespace)
    }
}

/// Operators do not all set owners, so a StatefulSet also counts if its pods would be selected.
fn may_belong(set: &Workload, scale: &Scale, pods: &[Rc<Pod>]) -> bool {
    let labels = set.pod_labels.iter().filter_map(|label| label.split_once('='));
    let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
    scale.meta.controls(set.meta())
        || pods.iter().any(|pod| set.meta().controls(&pod.meta))
        || scale.selector.as_ref().is_some_and(|selector| selector.matches(&labels))
}

/// Returns a blocker unless the pod's claims are known to be kept. All of `sets` keep theirs.
fn pod_blocker(pod: &Pod, sets: &[Rc<Workload>]) -> Option<Blocker> {
    let is_in_a_set = sets.iter().any(|set| set.meta().controls(&pod.meta));
    match pod.meta.controller().map(Owner::workload_kind) {
        _ if !pod.has_claims => None,
        Some(WorkloadKind::ReplicaSet) => None,
        Some(WorkloadKind::StatefulSet) if is_in_a_set => None,
        Some(WorkloadKind::StatefulSet) => Some(Blocker::Stale),
        _ => Some(Blocker::UnknownClaims(pod.meta.name.clone())),
    }
}
