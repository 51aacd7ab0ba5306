//! As much of Kubernetes as scaling meets: the scale, a controller that follows it, and the order
//! in which that deletes pods.

use std::cmp::Reverse;
use std::time::Duration;

use wakegate::app::{Address, Pod, PodId, PodState, Protocol, Removal, WorkloadState};

#[derive(Clone, Debug)]
pub struct Platform {
    pub removal: Removal,
    /// From a pod's creation until it serves, give or take a tenth.
    pub start: Duration,
    /// From then until Kubernetes calls it Ready.
    pub confirmation: Duration,
    /// The requests that a pod works on at once. More wait inside it.
    pub workers: usize,
    /// The longest that the controller takes to act on a new scale.
    pub controller_lag: Duration,
    /// The share of writes that meet a conflict, a refusal or no answer.
    pub failing_writes: f64,
}

impl Default for Platform {
    fn default() -> Self {
        Self {
            removal: Removal::ByCost,
            start: Duration::from_secs(2),
            confirmation: Duration::from_secs(1),
            workers: 100,
            controller_lag: Duration::from_millis(50),
            failing_writes: 0.0,
        }
    }
}

pub struct Cluster {
    pub workload: WorkloadState,
    /// The pods with a low deletion cost.
    pub marked: Vec<PodId>,
    created: u32,
}

impl Cluster {
    pub fn new(platform: &Platform) -> Self {
        let removal = platform.removal;
        let workload =
            WorkloadState { scale: Some(0), synced: true, removal, ..WorkloadState::default() };
        Self { workload, marked: Vec::new(), created: 0 }
    }

    pub fn pod(&mut self, id: &PodId) -> Option<&mut Pod> {
        self.workload.pods.iter_mut().find(|pod| pod.id == *id)
    }

    /// Makes the pods match the scale. Gives those created and those deleted.
    pub fn reconcile(&mut self) -> (Vec<PodId>, Vec<PodId>) {
        let (scale, pods) = (self.workload.scale.unwrap_or(0) as usize, &mut self.workload.pods);
        let by_ordinal = self.workload.removal == Removal::TopOrdinals;
        let mut created = Vec::new();
        while pods.len() < scale {
            self.created += 1;
            // Nothing is ever sent to it.
            let address = Address::new(([127, 0, 0, 1], 1).into(), Protocol::Http1);
            let pod = Pod {
                state: PodState::Unready,
                confirmed: false,
                ordinal: by_ordinal.then_some(pods.len() as u32),
                ..Pod::ready(&format!("pod-{}", self.created), address)
            };
            created.push(pod.id.clone());
            pods.push(pod);
        }

        let mut order: Vec<(usize, &Pod)> = pods.iter().enumerate().collect();
        order.sort_by_key(|(age, pod)| {
            let rank = (
                pod.confirmed || self.workload.removal == Removal::Named,
                !self.marked.contains(&pod.id),
            );
            ((!by_ordinal).then_some(rank), Reverse(*age))
        });
        let deleted = order.iter().take(pods.len() - scale).map(|(_, pod)| pod.id.clone());
        let deleted: Vec<PodId> = deleted.collect();
        pods.retain(|pod| !deleted.contains(&pod.id));
        (created, deleted)
    }
}
