//! A running revision: its gate, joined to its pods.
//!
//! What is here every replica does: it reports the gate's load, and gives the gate the pods and
//! the plan. [`Lead`](self::lead::Lead) knows whether this replica also decides.

pub mod backends;
pub mod journal;
mod lead;
pub mod pool;
mod stopwatch;
mod tenure;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use self::backends::Backends;
use self::journal::Journal;
use self::pool::{Exit, Pool, Spec};
use super::operator::Operator;
use super::roster::agenda::{Bell, Key, Note};
use crate::app::{Blocker, Load, PodId, Sample};
use crate::autoscaler::Plan;
use crate::gate::{Availability, Gate, GateUpdate, Refusal};
use crate::peers::{Listener, PeerEvent};
use crate::status::StatusRegistry;

/// When a unit wants its next step.
pub enum Next {
    By(Instant),
    OnChange,
    /// Likewise, and the next request is a wake.
    Asleep,
    /// It has left its App, and has nothing more to do.
    Never,
}

pub struct Unit {
    pub pool: Pool,
    /// Pools that an edit replaced. They get nothing new, and finish what they have.
    former: Vec<Pool>,
    journal: Journal,
    /// `None` while asleep.
    sample_due: Option<Instant>,
    /// The pods that refused a connection and are being rechecked, each with its admissions then.
    rechecking: BTreeMap<PodId, u32>,
    /// Whether other replicas may be waiting on what the gate has to say next.
    pub urgent: bool,
    /// It has pods or is getting them, and so needs its dependencies.
    pub up: bool,
    /// Its own or its dependencies', whichever is worse, if its App's dependants rely on it.
    pub availability: Option<Availability>,
}

impl Unit {
    pub fn new(
        now: Instant,
        key: Key,
        spec: Spec,
        bell: &Bell,
        statuses: &StatusRegistry,
        backends: &mut Backends,
    ) -> Self {
        let (traffic, change) = (bell.clone(), bell.clone());
        let gate = Gate::new(now, move || traffic.ring(Note::Traffic(key)));
        let on_stir: Listener = Rc::new(move |stir| match stir {
            PeerEvent::Changed => change.ring(Note::Changed(key)),
            PeerEvent::Reported => change.ring(Note::Reported(key)),
        });
        Self {
            journal: Journal::new(statuses.enter(spec.id(), gate)),
            pool: Pool::new(spec, backends, on_stir),
            former: Vec::new(),
            sample_due: None,
            rechecking: BTreeMap::new(),
            urgent: false,
            up: false,
            availability: None,
        }
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.journal.entry.gate
    }

    /// Whether any of its backends has a scale above zero now, which its last step may not show.
    pub fn has_scale(&self) -> bool {
        self.former
            .iter()
            .chain([&self.pool])
            .any(|pool| pool.backend.workload_state().scale > Some(0))
    }

    /// Takes on a new version of its revision. The gate stays, and with it every open request.
    pub fn edit(&mut self, now: Instant, spec: Spec, backends: &mut Backends) {
        self.journal.rename(spec.id());
        // A new backend has been asked for nothing.
        self.rechecking.clear();
        if self.pool.suits(spec.revision()) {
            return self.pool.keep(spec, backends);
        }
        let pool = match self.former.iter().position(|pool| pool.suits(spec.revision())) {
            Some(index) => {
                let mut undone = self.former.swap_remove(index);
                undone.keep(spec, backends);
                undone
            }
            None => Pool::new(spec, backends, self.pool.on_stir.clone()),
        };
        let mut replaced = std::mem::replace(&mut self.pool, pool);
        // Fixed endpoints need no ending, and may well be in the new list too.
        if replaced.spec.revision().endpoints.is_none() {
            replaced.leave(now, Exit::Removed);
            self.former.push(replaced);
        }
    }

    pub fn leave(&mut self, now: Instant, exit: Exit) {
        for pool in self.former.iter_mut().chain([&mut self.pool]) {
            pool.leave(now, exit);
        }
    }

    pub fn step(&mut self, now: Instant, operator: Option<&Operator>) -> Next {
        self.pool.initialized = operator.and_then(|operator| operator.initialized(&self.pool.spec));
        let load = self.load(now);
        self.recheck_refused(&load);
        let sample = self.sample(now);
        let plan = self.pool.plan(now, &load, sample, &mut self.journal);
        self.journal.show(&plan, &self.pool, &self.former);
        let paced_until = self.supply(now, &plan);
        let left = self.load(now);
        let posted = self.pool.report(now, left.clone(), sample, &plan);
        self.urgent = posted.urgent;
        self.pool.carry_out(&plan);
        let formers = self.former.len();
        let (former_next, former_blockers) = self.step_former(now, &left);
        self.pace_samples(now, &plan, &load);
        self.take_stock(&plan);
        self.journal.stepped(now, &plan, &load, &self.pool, &former_blockers);
        if let Some(operator) = operator {
            operator.observe(&self.pool, &plan, &self.journal.entry.snapshot().warnings);
        }

        if plan.retired && self.former.is_empty() {
            return Next::Never;
        }
        // The status still shows the requests that this step released, and the pools that it dropped.
        let outdated = (load.held > 0 && left.held == 0) || self.former.len() < formers;
        let outdated = outdated.then_some(now);
        let deadlines =
            [plan.next, paced_until, former_next, self.sample_due, posted.next, outdated];
        let at_rest = if plan.desired == 0 { Next::Asleep } else { Next::OnChange };
        deadlines.into_iter().flatten().min().map_or(at_rest, Next::By)
    }

    /// Answers whatever is still held, or yet arrives, at a unit that is about to be dropped.
    pub fn close(&self, now: Instant) {
        let closed = Some(Refusal::Removed);
        self.gate().update(now, &GateUpdate { pods: &[], closed, ..self.offer(&Plan::default()) });
    }

    fn load(&self, now: Instant) -> Load {
        let load = self.gate().load(now);
        Load { wanted: load.wanted || self.pool.ties.needed_by.is_some(), ..load }
    }

    fn take_stock(&mut self, plan: &Plan) {
        let mut workloads = self.former.iter().chain([&self.pool]).map(|pool| &pool.workload);
        self.up = plan.desired > 0 || workloads.any(|f| f.scale > Some(0) || !f.pods.is_empty());
        let awaited = self.pool.ties.awaited.as_ref().map_or(Availability::Serving, |(s, _)| *s);
        self.availability =
            self.pool.serves_dependants().then(|| self.gate().availability().min(awaited));
    }

    fn supply(&self, now: Instant, plan: &Plan) -> Option<Instant> {
        self.gate().update(now, &self.offer(plan))
    }

    fn offer<'a>(&'a self, plan: &'a Plan) -> GateUpdate<'a> {
        let disowned = self.pool.disowned().map(|_| Refusal::Removed);
        GateUpdate {
            pods: &self.pool.workload.pods,
            desired: plan.desired,
            draining: &plan.draining,
            shares: Some(self.pool.shares()),
            scaling: &self.pool.scaling,
            hold: &self.pool.spec.app.spec.hold,
            closed: disowned.or(plan.failed.then_some(Refusal::FailedStart)),
        }
    }

    /// The pool's view is still the one that the gate has, so a refusal belongs to the admission
    /// found there, however soon the pod is admitted and refuses again.
    fn recheck_refused(&mut self, load: &Load) {
        let known = std::mem::take(&mut self.rechecking);
        for refused in load.pods.iter().filter(|pod| pod.refused) {
            let pod = self.pool.workload.pods.iter().find(|pod| pod.id == refused.id);
            let Some(pod) = pod else { continue };
            if known.get(&pod.id) != Some(&pod.admissions) {
                self.pool.backend.recheck(&pod.id);
            }
            self.rechecking.insert(pod.id.clone(), pod.admissions);
        }
    }

    fn sample(&mut self, now: Instant) -> Option<Sample> {
        // A step that comes a little early takes the sample, which saves one.
        self.sample_due.filter(|due| now + Sample::PERIOD / 20 >= *due)?;
        self.sample_due = Some(now + Sample::PERIOD);
        Some(self.gate().sample(now))
    }

    fn pace_samples(&mut self, now: Instant, plan: &Plan, load: &Load) {
        if plan.next.is_none() {
            self.sample_due = None;
        } else if self.sample_due.is_none() {
            self.sample_due = Some(now + Sample::PERIOD);
            if load.active() == 0 {
                // No request ended this sleep, so the gate would count all of it as one period.
                self.gate().sample(now);
            }
        }
    }

    /// Gives their next deadline, and what keeps them from going to zero.
    fn step_former(&mut self, now: Instant, load: &Load) -> (Option<Instant>, Vec<Blocker>) {
        let (mut next, mut blockers) = (None, Vec::new());
        self.former.retain_mut(|pool| {
            pool.ties.blocker.clone_from(&self.pool.ties.blocker);
            let load = pool.share_of(load);
            let plan = pool.plan(now, &load, None, &mut self.journal);
            let closed = pool.workload.pods.iter().map(|pod| pod.id.clone()).collect();
            pool.report(now, load, None, &Plan { draining: closed, ..Plan::default() });
            pool.carry_out(&plan);
            self.journal.mishaps(now, &plan.events);
            next = next.into_iter().chain(plan.next).min();
            blockers.extend(plan.blockers);
            !plan.retired
        });
        (next, blockers)
    }
}
