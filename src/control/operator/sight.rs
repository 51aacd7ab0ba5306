//! What this replica last saw of a revision, kept only as far as it belongs in a status.

use std::rc::Rc;
use std::sync::Arc;

use crate::app::{Blocker, Interner};
use crate::autoscaler::Plan;
use crate::control::unit::journal::{REASONS, WRITE_FAILED};
use crate::control::unit::pool::{Pool, Spec};

const WARNINGS_KEPT: usize = 8;

static FACTS: Interner<Facts> = Interner::empty();

pub struct Sight {
    /// The version that it was running under.
    pub spec: Spec,
    pub facts: Arc<Facts>,
    /// The pod template that has had its initial scale.
    pub initialized: Option<u64>,
    /// As of the last change to `facts`, since the figures in it change every second.
    pub reason: Arc<str>,
    /// The view of the cluster was current.
    fresh: bool,
}

/// Nearly all sleeping revisions have the same.
#[derive(PartialEq)]
pub struct Facts {
    pub desired: u32,
    pub ready: u32,
    /// Requests are answered rather than held.
    pub failed: bool,
    pub failure: Option<String>,
    pub problem: Option<String>,
    pub warnings: Vec<String>,
    /// Only the lasting ones.
    pub blockers: Vec<Blocker>,
    scale: Option<u32>,
    cause: &'static str,
    obstacle: Option<String>,
}

impl Sight {
    /// `None` unless there is news since `last`.
    pub fn take(
        last: Option<&Self>,
        pool: &Pool,
        plan: &Plan,
        warnings: &[String],
    ) -> Option<Self> {
        let workload = &pool.workload;
        let last = last.filter(|last| Rc::ptr_eq(&last.spec.app, &pool.spec.app));
        // An outage is not news about each App, and must not end in a write to every one.
        let outage =
            workload.stale && workload.scale.is_some() && last.is_some_and(|last| last.fresh);
        if !workload.synced || outage {
            return None;
        }
        let is_short = workload.scale.is_some_and(|scale| scale < plan.desired);
        let stuck = warnings.iter().find(|warning| is_short && warning.starts_with(WRITE_FAILED));
        let facts = Facts {
            desired: plan.desired,
            ready: pool.ready(),
            failed: plan.failed,
            failure: workload.failure.clone(),
            problem: workload.problem.as_ref().or(stuck).cloned(),
            warnings: warnings.iter().take(WARNINGS_KEPT).cloned().collect(),
            blockers: plan.blockers.iter().filter(|b| b.is_lasting()).cloned().collect(),
            scale: workload.scale,
            cause: plan.cause,
            obstacle: workload.obstacle.clone(),
        };
        let (initialized, fresh) = (plan.initialized, !workload.stale);
        let is_news = last.is_none_or(|last| {
            (&*last.facts, last.initialized, last.fresh) != (&facts, initialized, fresh)
        });
        is_news.then(|| Self {
            spec: pool.spec.clone(),
            facts: FACTS.intern(facts),
            initialized,
            reason: REASONS.intern(plan.reason.as_str()),
            fresh,
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.revision().name
    }

    /// The reason of each Event that lies between the two, and whether it is a warning. They come
    /// from the scale and not from this replica's writes, since any replica may wake a revision.
    pub fn since(&self, last: &Self) -> Vec<(bool, &'static str)> {
        let moved = match (last.facts.scale, self.facts.scale) {
            (Some(0), Some(1..)) => Some((false, "Woke")),
            (Some(1..), Some(0)) => Some((false, "Slept")),
            _ => None,
        };
        let failed = (self.is_failing() && !last.is_failing()).then_some((true, "FailedStart"));
        moved.into_iter().chain(failed).collect()
    }

    fn is_failing(&self) -> bool {
        self.facts.failed || self.facts.failure.is_some()
    }
}
