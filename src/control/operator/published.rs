//! The last status of a revision that was worth writing to the cluster.

use std::rc::Rc;
use std::sync::Arc;

use crate::app::Blocker;
use crate::control::controller::RevisionSpec;
use crate::revision::{RevisionStatus, Warning};

pub struct Published {
    /// The version that the revision was running under.
    pub spec: RevisionSpec,
    pub status: Arc<RevisionStatus>,
}

impl Published {
    pub fn name(&self) -> &str {
        &self.spec.revision().name
    }

    /// Whether this status differs enough from `last` to be written. The figures in a reason change
    /// every second, so they are ignored.
    pub fn is_worth_writing(&self, last: Option<&Self>) -> bool {
        let new = &*self.status;
        let Some(last) = last.filter(|last| Rc::ptr_eq(&last.spec.app, &self.spec.app)) else {
            return new.synced;
        };
        let old = &*last.status;
        // An API outage makes every App stale at once, which must not cause a write for each.
        let is_outage = new.stale && !old.stale && new.scale.is_some();
        let counts = |s: &RevisionStatus| (s.desired, s.ready, s.scale, s.failed, s.stale);
        let has_changed = counts(new) != counts(old)
            || new.initialized_template != old.initialized_template
            || new.warnings != old.warnings
            || (new.reason.cause(), new.reason.obstacle())
                != (old.reason.cause(), old.reason.obstacle());
        new.synced && !is_outage && has_changed
    }

    /// Why the workload cannot be used, or cannot be given the pods that it needs.
    pub fn problem(&self) -> Option<&Warning> {
        let is_short = self.status.scale.is_some_and(|scale| scale < self.status.desired);
        self.status.warnings.iter().find(|warning| match warning {
            Warning::Problem(_) | Warning::Blocked(Blocker::Unreachable) => true,
            Warning::WriteFailed(_) => is_short,
            _ => false,
        })
    }

    /// The Events for the change from `last`, each as whether it is a warning and its reason. They
    /// follow the observed scale and not this replica's writes, since any replica may wake a
    /// revision.
    pub fn events_since(&self, last: &Self) -> Vec<(bool, &'static str)> {
        let moved = match (last.status.scale, self.status.scale) {
            (Some(0), Some(1..)) => Some((false, "Woke")),
            (Some(1..), Some(0)) => Some((false, "Slept")),
            _ => None,
        };
        let failed = (self.is_failing() && !last.is_failing()).then_some((true, "FailedStart"));
        moved.into_iter().chain(failed).collect()
    }

    fn is_failing(&self) -> bool {
        let mut warnings = self.status.warnings.iter();
        self.status.failed || warnings.any(|warning| matches!(warning, Warning::StartsFail(_)))
    }
}
