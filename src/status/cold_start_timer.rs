//! Times the phases of a cold start.
//!
//! Any replica may try to raise the scale from zero, but the write is conditional. Only the replica
//! whose write succeeds goes on timing, so a cold start counts once over all replicas.

use std::time::{Duration, Instant};

use crate::app::{Load, Removal, ScaleChange, WorkloadState};
use crate::autoscaler::WriteOutcome;

#[derive(Default)]
pub struct ColdStartTimer {
    /// The start, then the end of each phase so far. Empty outside a cold start.
    marks: Vec<Instant>,
    /// Whether the latest write is one from zero.
    waking: bool,
    /// Whether a write from zero has succeeded, or may have.
    wrote: bool,
}

impl ColdStartTimer {
    pub fn wrote(&mut self, result: WriteOutcome) {
        self.wrote |=
            self.waking && matches!(result, WriteOutcome::Done | WriteOutcome::Unanswered);
    }

    /// Returns the phases once the last has ended. `released` gives the time at which the held
    /// requests were released, or `None` while some still wait for the first pods.
    pub fn step(
        &mut self,
        now: Instant,
        (desired, write): (u32, Option<&ScaleChange>),
        (load, workload): (&Load, &WorkloadState),
        released: impl FnOnce() -> Option<Instant>,
    ) -> Option<[Duration; 4]> {
        let raised = workload.scale.is_some_and(|scale| scale > 0);
        self.waking = write.map_or(self.waking, |write| write.from == 0);
        if self.marks.is_empty() {
            self.marks.extend(self.waking.then(|| now - load.oldest_wait));
            return None;
        }
        let ready = workload.ready().next().is_some();
        // A follower may hear a desired scale of zero that the leader sent before the follower's
        // own write.
        let given_up = desired == 0 && !raised;
        // A pod that is ready before this replica's write has succeeded was started by another
        // replica.
        if given_up || ready && !self.wrote {
            *self = Self::default();
            return None;
        }
        // A local process has its port from the start, and shows it only once it answers there.
        let addressed = workload
            .active_pods()
            .any(|pod| pod.address.is_some() || workload.removal == Removal::Named);
        let ended = [self.wrote && raised, addressed, ready];
        let passed = ended.into_iter().skip(self.marks.len() - 1).take_while(|ended| *ended);
        self.marks.extend(passed.map(|_| now));
        let &[began, written, addressed, ready] = &self.marks[..] else { return None };
        let released = released()?;
        *self = Self::default();
        Some([written - began, addressed - written, ready - addressed, released - ready])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::{Address, Pod, PodState, Protocol};

    struct Rig {
        timer: ColdStartTimer,
        start: Instant,
        workload: WorkloadState,
    }

    impl Rig {
        /// A request came at 0 ms, and the write begins at 1 ms.
        fn waking() -> Self {
            let (timer, start, workload) = (
                ColdStartTimer::default(),
                Instant::now(),
                WorkloadState { removal: Removal::ByCost, ..WorkloadState::default() },
            );
            let mut rig = Self { timer, start, workload };
            let write = Some(ScaleChange { from: 0, to: 1, victims: Vec::new() });
            let load = Load { held: 1, oldest_wait: Duration::from_millis(1), ..Load::default() };
            let plan = (1, write.as_ref());
            rig.timer.step(start + load.oldest_wait, plan, (&load, &rig.workload), || None);
            rig
        }

        fn step(&mut self, millis: u64, desired: u32, released: bool) -> Option<[u128; 4]> {
            let now = self.start + Duration::from_millis(millis);
            let (plan, load) = ((desired, None), Load::default());
            let phases =
                self.timer.step(now, plan, (&load, &self.workload), || released.then_some(now));
            phases.map(|phases| phases.map(|span| span.as_millis()))
        }

        fn show(&mut self, state: PodState) {
            let address = Address::new(([127, 0, 0, 1], 1).into(), Protocol::Http1);
            self.workload.scale = Some(1);
            self.workload.pods = vec![Pod { state, ..Pod::ready("a", address) }];
        }
    }

    #[test]
    fn each_phase_ends_at_its_own_event_and_a_pod_of_the_last_wake_ends_none() {
        let mut rig = Rig::waking();
        rig.timer.wrote(WriteOutcome::Done);
        rig.show(PodState::Terminating);
        assert_eq!(rig.step(3, 1, false), None);
        rig.show(PodState::Unready);
        rig.workload.pods[0].address = None;
        assert_eq!(rig.step(20, 0, false), None);
        rig.show(PodState::Unready);
        assert_eq!(rig.step(50, 1, false), None);
        rig.show(PodState::Ready);
        assert_eq!(rig.step(750, 1, false), None);
        assert_eq!(rig.step(760, 1, true), Some([3, 47, 700, 10]));
        assert_eq!(rig.step(770, 1, true), None);
    }

    #[test]
    fn a_replica_that_lost_the_write_counts_nothing() {
        let mut rig = Rig::waking();
        rig.timer.wrote(WriteOutcome::Conflict);
        rig.show(PodState::Unready);
        // As the leader, it goes on to follow the held demand.
        let write = Some(ScaleChange { from: 1, to: 3, victims: Vec::new() });
        let plan = (3, write.as_ref());
        rig.timer.step(rig.start, plan, (&Load::default(), &rig.workload), || None);
        rig.timer.wrote(WriteOutcome::Done);
        rig.show(PodState::Ready);
        assert_eq!(rig.step(50, 3, true), None);
    }

    #[test]
    fn a_wake_that_was_given_up_is_not_added_to_a_later_pod() {
        let mut rig = Rig::waking();
        rig.timer.wrote(WriteOutcome::Done);
        assert_eq!(rig.step(900_000, 0, true), None);
        rig.show(PodState::Ready);
        assert_eq!(rig.step(999_000, 1, true), None);
    }
}
