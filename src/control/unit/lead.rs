//! A revision's part in the team of replicas: its scaling, its reports, and its writes of the scale.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use crate::app::{PodId, Sample, WorkloadState};
use crate::autoscaler::{Plan, ScalerInput, WriteOutcome};
use crate::backend::{Authority, Backend, OnChange, ScaleError};
use crate::peers::Link;
use crate::shares::{Posted, Report, Role};

pub type WriteResult = Result<(), ScaleError>;

pub struct Lead {
    pub link: Link,
    role: Role,
    /// Where a write leaves its result. `None` until the first in this role.
    finished: Option<Rc<Cell<Option<WriteResult>>>>,
    /// Some pods were closed when a leader was last heard.
    closing: bool,
    /// This replica's part of the hard limit on each pod.
    pub shares: Vec<(PodId, u32)>,
}

pub fn written(result: &WriteResult) -> WriteOutcome {
    match result {
        Ok(()) => WriteOutcome::Done,
        Err(ScaleError::Conflict) => WriteOutcome::Conflict,
        Err(ScaleError::Refused(_)) => WriteOutcome::Refused,
        Err(ScaleError::Unanswered(_)) => WriteOutcome::Unanswered,
    }
}

impl Lead {
    pub fn new(link: Link) -> Self {
        Self { link, role: Role::default(), finished: None, closing: false, shares: Vec::new() }
    }

    /// Opens a step. Gives the result of a write that has ended since the last.
    pub fn collect(&mut self, now: Instant, backend: &dyn Backend) -> Option<WriteResult> {
        self.link.stand_aside_if_displaced();
        if self.role.assume(&self.link.replica()) {
            self.finished = None;
            // Those pods are about to return, and the last leader may have sent a lower scale.
            if self.closing && matches!(self.role, Role::Leads(..)) {
                backend.void_writes();
            }
        }
        let result = self.finished.as_deref()?.take()?;
        self.role.written(now, written(&result));
        Some(result)
    }

    pub fn decide(
        &mut self,
        now: Instant,
        input: &ScalerInput<'_>,
        sample: Option<Sample>,
    ) -> Plan {
        self.role.step(now, (&mut self.link.replica(), self.link.key()), input, sample)
    }

    /// What `plan`, which is this replica's own, lets it do to the workload.
    pub fn authority(&self, plan: &Plan) -> Authority {
        match self.role {
            Role::Follows(_) => Authority::None,
            Role::Leads(..) if plan.blockers.is_empty() => Authority::DownTo(plan.desired),
            Role::Leads(..) => Authority::Blocked,
        }
    }

    /// In place of a decision, for pods that are no longer wakegate's to scale.
    pub fn abstain(&mut self, now: Instant) {
        self.link.replica().rule(now, self.link.key(), None);
    }

    /// Brings `plan` and the shares into line with the leader's orders. The gate must be given
    /// both, and a report made, within this step.
    pub fn obey(&mut self, now: Instant, plan: &mut Plan, workload: &WorkloadState) {
        let terms = self.link.replica().terms(now, self.link.key());
        terms.impose(plan, workload);
        self.shares = terms.shares;
        if self.link.replica().leader().is_some() {
            self.closing = !plan.draining.is_empty();
        }
    }

    pub fn report(&self, now: Instant, report: Report) -> Posted {
        self.link.post(now, Report { waking: self.role.is_waking(), ..report })
    }

    /// Starts the plan's write, if it has one. The gate must have the plan by now.
    pub fn carry_out(&mut self, plan: &Plan, backend: &dyn Backend, on_end: &OnChange) {
        let Some(change) = &plan.write else { return };
        let write = backend.scale(change.clone());
        let (finished, on_end) = (self.finished.get_or_insert_default().clone(), on_end.clone());
        tokio::task::spawn_local(async move {
            finished.set(Some(write.await));
            on_end();
        });
    }
}
