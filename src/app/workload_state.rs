//! What a backend knows about one revision's pods.

use std::collections::BTreeMap;

use super::{Blocker, Pod, PodId, PodState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadState {
    /// The scale as last read or written. `None` while it is unknown or the workload is missing.
    pub scale: Option<u32>,
    pub pods: Vec<Pod>,
    /// The first look has ended, with an answer or with a `problem`.
    pub synced: bool,
    /// This view may be out of date, so nothing may be scaled down on it.
    pub stale: bool,
    /// The workload's controller has yet to take in the latest change, such as a new scale.
    pub unheeded: bool,
    /// A lower scale was sent and not answered, and can still land.
    pub unsettled: bool,
    pub removal: Removal,
    /// Pods of several templates are running, so a lower scale could take any of them.
    pub rolling: bool,
    /// Why starts fail, once one has failed twice: "image pull failed".
    pub failure: Option<String>,
    /// Why the workload cannot be used, with the remedy: it is missing, or the cluster is out of
    /// reach. Requests stay held.
    pub problem: Option<String>,
    /// Why pods are slow to come, while requests stay held: "no node has room".
    pub obstacle: Option<String>,
    /// What the last stop of a local process had to kill, with the remedy.
    pub killed: Option<String>,
    /// The scale must not leave zero yet, since a dependency has to be ready first.
    pub on_hold: bool,
    /// Who else writes the scale: "HorizontalPodAutoscaler shop".
    pub rivals: Vec<String>,
    /// What the backend has found against a lower scale.
    pub blockers: Vec<Blocker>,
    /// The `autoscaling.knative.dev/*` annotations; the workload's own beat its pod template's.
    pub annotations: BTreeMap<String, String>,
}

impl WorkloadState {
    /// The pods that count towards the scale.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.state != PodState::Terminating)
    }

    pub fn ready(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.pods.iter().filter(|pod| pod.state == PodState::Ready)
    }
}

/// Which pods go when the scale is lowered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removal {
    /// Exactly the ones wakegate names.
    #[default]
    Named,
    /// Those not Ready, then the ones with the lowest `pod-deletion-cost`.
    ByCost,
    /// The highest ordinals.
    TopOrdinals,
    /// The scale is not wakegate's to set.
    Fixed,
}

/// One write of the scale.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleChange {
    pub from: u32,
    pub to: u32,
    /// The drained pods that a lower scale is meant to remove.
    pub victims: Vec<PodId>,
}
