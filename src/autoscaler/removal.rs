//! The time between writing a lower scale and seeing the pods go.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Event, Incident};
use crate::app::{PodId, Removal, WorkloadState};

/// If a lowered scale is raised again at once, nothing shows whether the workload's controller
/// acted on the lower one. Pods that still exist after this long are taken to have survived.
const SETTLING: Duration = Duration::from_secs(2);
/// The longest wait for survivors, while the controller is behind or the watch is stale.
const LONGEST_SETTLING: Duration = Duration::from_secs(30);
/// How long an unanswered write may still be applied, if the backend does not track that itself.
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct PendingRemoval {
    to: u32,
    /// The pods that the write may remove. They get no new requests.
    pub out: BTreeSet<PodId>,
    kept: Vec<(PodId, Arc<str>)>,
    /// This is set while it is not known whether the write was applied.
    unknown_until: Option<Instant>,
    /// The backend has reported the write as in doubt, and will also report when it no longer is.
    tracked_by_backend: bool,
    raised: Option<Instant>,
    /// Since when the controller has been seen to be up to date, with no pod left to remove.
    settled_since: Option<Instant>,
    /// The deadline at which the removal counts as over.
    pub next: Option<Instant>,
}

impl PendingRemoval {
    pub fn new(workload: &WorkloadState, to: u32, out: BTreeSet<PodId>) -> Self {
        let kept = workload.active_pods().filter(|pod| !out.contains(&pod.id));
        let kept = kept.map(|pod| (pod.id.clone(), pod.name.clone())).collect();
        Self {
            to,
            out,
            kept,
            unknown_until: None,
            tracked_by_backend: false,
            raised: None,
            settled_since: None,
            next: None,
        }
    }

    pub fn mark_unanswered(&mut self, now: Instant) {
        self.unknown_until = Some(now + UNANSWERED_TIMEOUT);
    }

    /// Returns whether the removal is over, so that surviving pods may return to service.
    pub fn advance(
        &mut self,
        now: Instant,
        workload: &WorkloadState,
        events: &mut Vec<Event>,
    ) -> bool {
        let Some(scale) = workload.scale else { return true };
        self.tracked_by_backend |= workload.write_in_doubt;
        self.unknown_until
            .take_if(|_| scale <= self.to || (self.tracked_by_backend && !workload.write_in_doubt));
        if let Some(until) = self.unknown_until {
            self.next = Some(until).filter(|_| !self.tracked_by_backend);
            return self.next.is_some_and(|until| now >= until);
        }

        let present: HashSet<&PodId> = workload.active_pods().map(|pod| &pod.id).collect();
        let survivors = self.out.iter().filter(|id| present.contains(id)).count();
        let lost: Vec<_> = self.kept.iter().filter(|(id, _)| !present.contains(id)).collect();
        let remaining = survivors + self.kept.len() - lost.len();
        // In a StatefulSet, no pod goes in place of another.
        if survivors == 0
            || (workload.removal != Removal::TopOrdinals && remaining <= self.to as usize)
        {
            let wrong = lost.into_iter().take(survivors);
            events.extend(
                wrong.map(|(_, name)| Event::Incident(Incident::WrongVictim { pod: name.clone() })),
            );
            return true;
        }

        self.raised = (scale > self.to).then(|| self.raised.unwrap_or(now));
        // A StatefulSet's surplus is the pods above its scale, which are draining in any case.
        let surplus = workload.removal != Removal::TopOrdinals && present.len() > scale as usize;
        if surplus || workload.controller_lagging || workload.stale {
            self.settled_since = None;
        } else {
            self.settled_since.get_or_insert(now);
        }
        let ends = |raised: Instant| {
            let latest = raised + LONGEST_SETTLING;
            self.settled_since
                .map_or(latest, |settled_since| latest.min(settled_since.max(raised) + SETTLING))
        };
        self.next = self.raised.map(ends);
        self.next.is_some_and(|end| now >= end)
    }
}
