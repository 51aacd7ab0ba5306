//! One set of pods: a backend, the settings it scales by, and its scaler.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::backends::{Backends, same_backend, same_workload};
use super::journal::Journal;
use super::lead::Lead;
use super::tenure::Tenure;
use crate::app::{
    App, Blocker, Interner, Load, PodId, Revision, RevisionId, Sample, Scaling, Timetable,
    WorkloadState,
};
use crate::autoscaler::{Plan, ScalerInput};
use crate::backend::{Authority, Backend, OnChange};
use crate::control::roster::dependencies::Ties;
use crate::peers::{Listener, PeerEvent};
use crate::shares::{Posted, Report};

/// A request that was routed just before a reload reaches its gate well within this time.
const STRAGGLERS: Duration = Duration::from_secs(1);

static SCALINGS: Interner<Scaling> = Interner::empty();

/// One revision in one version of its App.
#[derive(Clone)]
pub struct Spec {
    pub app: Rc<App>,
    pub index: usize,
}

impl Spec {
    pub fn revision(&self) -> &Arc<Revision> {
        &self.app.spec.revisions[self.index]
    }

    pub fn id(&self) -> RevisionId {
        self.app.id.revision(&self.revision().name)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// Its App no longer names it: it is drained, then scaled to zero.
    Removed,
    /// Its App is gone: it finishes its requests, and its scale is left alone.
    Deleted,
}

pub struct Pool {
    pub spec: Spec,
    pub workload: Arc<WorkloadState>,
    pub scaling: Arc<Scaling>,
    /// A sentence for each annotation that could not be used.
    pub complaints: Box<[String]>,
    pub backend: Box<dyn Backend>,
    pub ties: Ties,
    timetable: Timetable,
    /// The floor that schedules set, and until when.
    scheduled: Option<(u32, Instant)>,
    /// The pod template that is on record as having had its initial scale.
    pub initialized: Option<u64>,
    /// It left zero only for its initial scale, so going back takes away nothing that was there.
    on_trial: bool,
    tenure: Option<Tenure>,
    /// What its gate has in place of the shares, while another revision has one for the same pods.
    part: Option<Vec<(PodId, u32)>>,
    lead: Lead,
    leaving: Option<(Exit, Instant)>,
    on_change: OnChange,
    pub(super) on_stir: Listener,
}

impl Pool {
    pub fn new(spec: Spec, backends: &mut Backends, on_stir: Listener) -> Self {
        let stir = on_stir.clone();
        let on_change: OnChange = Rc::new(move || stir(PeerEvent::Changed));
        let backend = backends.make(&spec.id(), spec.revision(), on_change.clone());
        let workload = backend.workload_state();
        let (scaling, complaints) = spec.app.scaling(spec.revision(), &workload.annotations);
        let tenure = backends.tenure(&spec.id(), spec.revision(), on_change.clone());
        let lead = Lead::new(backends.link(&spec.id(), spec.revision(), on_stir.clone()));
        Self {
            ties: Ties::default(),
            timetable: spec.app.timetable(spec.revision()),
            scheduled: None,
            spec,
            workload,
            scaling: SCALINGS.intern(scaling),
            complaints: complaints.into(),
            backend,
            initialized: None,
            on_trial: false,
            tenure,
            part: None,
            lead,
            leaving: None,
            on_change,
            on_stir,
        }
    }

    /// Whether `revision` means the pods that this pool has.
    pub fn suits(&self, revision: &Revision) -> bool {
        let own = self.spec.revision();
        same_workload(own, revision) || same_backend(own, revision)
    }

    /// Goes on under a `spec` that it suits, with its pods and what its scaler has learnt.
    pub fn keep(&mut self, spec: Spec, backends: &mut Backends) {
        if !same_backend(self.spec.revision(), spec.revision()) {
            self.backend = backends.make(&spec.id(), spec.revision(), self.on_change.clone());
        }
        self.backend.update(spec.revision());
        let returns = self.leaving.take().is_some();
        let key = backends.shared_key(&spec.id(), spec.revision());
        if key.is_some_and(|key| returns || key != *self.lead.link.key()) {
            self.lead.link = backends.link(&spec.id(), spec.revision(), self.on_stir.clone());
        }
        if returns {
            self.tenure = backends.tenure(&spec.id(), spec.revision(), self.on_change.clone());
        }
        (self.timetable, self.scheduled) = (spec.app.timetable(spec.revision()), None);
        self.spec = spec;
        self.resolve_scaling();
    }

    pub fn leave(&mut self, now: Instant, exit: Exit) {
        // What a deleted App left as it was stays so, even if a new App takes its name.
        if self.exit() != Some(Exit::Deleted) && self.exit() != Some(exit) {
            self.leaving = Some((exit, now));
        }
    }

    pub fn exit(&self) -> Option<Exit> {
        self.leaving.map(|(exit, _)| exit)
    }

    /// Why its scale is no longer wakegate's to set on this revision's behalf.
    pub fn disowned(&self) -> Option<&'static str> {
        if self.exit() == Some(Exit::Deleted) {
            return Some("the App was deleted; finishing its open requests");
        }
        let passed = self.tenure.as_ref().is_some_and(Tenure::has_passed);
        passed.then_some("another revision has the workload now; finishing open requests")
    }

    pub fn ready(&self) -> u32 {
        self.workload.ready().count() as u32
    }

    /// The part of a gate's load that is on this pool's pods.
    pub fn share_of(&self, load: &Load) -> Load {
        let own: HashSet<_> = self.workload.pods.iter().map(|pod| &pod.id).collect();
        let pods: Vec<_> = load.pods.iter().filter(|pod| own.contains(&pod.id)).cloned().collect();
        Load { in_flight: pods.iter().map(|pod| pod.in_flight).sum(), pods, ..Load::default() }
    }

    /// Takes a fresh look at the pods, and decides what to do about `load`. The gate is to be given
    /// the plan and the shares, and then [`Pool::report`] is to be called.
    pub fn plan(
        &mut self,
        now: Instant,
        load: &Load,
        sample: Option<Sample>,
        journal: &mut Journal,
    ) -> Plan {
        let mut plan = self.own_plan(now, load, sample, journal);
        if self.workload.scale.unwrap_or(0) == 0 {
            self.on_trial = plan.cause == "initialScale";
        }
        let is_own = self.disowned().is_none();
        self.backend.set_authority(if is_own {
            self.lead.authority(&plan)
        } else {
            Authority::None
        });
        self.lead.obey(now, &mut plan, &self.workload);
        if let Some(name) = self.ties.needed_by.as_ref().filter(|_| plan.desired > 0) {
            note(&mut plan, &format!("; needed by {name}"));
        }
        if let Some((floor, _)) = self.scheduled.filter(|(floor, _)| *floor >= plan.desired.max(1))
        {
            note(&mut plan, &format!("; a schedule raises minScale to {floor}"));
        }
        self.part = self.tenure.as_ref().and_then(|tenure| tenure.part_of(&self.lead.shares));
        plan
    }

    /// When its schedules next call for a look, even while it sleeps.
    pub fn schedule_due(&self) -> Option<Instant> {
        self.scheduled.map(|(_, until)| until)
    }

    /// Whether the Apps that depend on its App rely on it.
    pub fn serves_dependants(&self) -> bool {
        self.leaving.is_none() && self.spec.app.serves_dependants(self.spec.revision())
    }

    pub fn shares(&self) -> &[(PodId, u32)] {
        self.part.as_ref().unwrap_or(&self.lead.shares)
    }

    /// Tells the leader the `load` that was found once the gate had `plan`.
    pub fn report(&self, now: Instant, load: Load, sample: Option<Sample>, plan: &Plan) -> Posted {
        let granted = (self.scaling.concurrency_limit > 0).then_some(&*self.lead.shares);
        let load = match &self.tenure {
            Some(tenure) => tenure.report(load, self.shares(), granted),
            None => load,
        };
        self.lead.report(
            now,
            Report { sample, ..Report::new(load, &self.scaling, &self.workload, plan) },
        )
    }

    fn own_plan(
        &mut self,
        now: Instant,
        load: &Load,
        sample: Option<Sample>,
        journal: &mut Journal,
    ) -> Plan {
        if let Some(result) = self.lead.collect(now, &*self.backend) {
            journal.wrote(&result);
        }
        let before = std::mem::replace(&mut self.workload, self.backend.workload_state());
        self.ties.impose(&self.spec.app, &mut self.workload);
        let timetable = self.leaving.is_none().then_some(&self.timetable);
        let scheduled = timetable.and_then(|timetable| timetable.at(SystemTime::now()));
        let earlier = self.scheduled_floor();
        self.scheduled = scheduled.map(|(floor, lasts)| (floor, now + lasts));
        if before.annotations != self.workload.annotations || earlier != self.scheduled_floor() {
            self.resolve_scaling();
        }

        let template = self.backend.template();
        let spared = (self.initialized == Some(template))
            .then(|| Scaling { initial_scale: 0, ..Scaling::clone(&self.scaling) });
        let app_blocker = self.app_blocker();
        let input = ScalerInput {
            scaling: spared.as_ref().unwrap_or(&*self.scaling),
            workload: &self.workload,
            template,
            load,
            app_blocker: app_blocker.as_ref(),
            all_heard: !self.tenure.as_ref().is_some_and(Tenure::is_shared),
            unconfirmed: &[],
            retiring: self.leaving.is_some(),
        };
        let Some((_, since)) = self.leaving else { return self.lead.decide(now, &input, sample) };
        let mut plan = match self.disowned() {
            None => self.lead.decide(now, &input, sample),
            Some(cause) => {
                self.lead.abstain(now);
                Plan {
                    desired: self.workload.scale.unwrap_or(0),
                    reason: cause.into(),
                    cause,
                    retired: load.open() == 0 || now >= since + self.scaling.drain_timeout,
                    ..Plan::default()
                }
            }
        };
        // A removed revision that may not go to zero is left as it is in the end.
        let is_blocked = plan.blockers.iter().any(Blocker::is_lasting) && load.open() == 0;
        plan.retired |= is_blocked && now >= since + self.scaling.drain_timeout;
        plan.retired &= now >= since + STRAGGLERS;
        plan.next = plan.next.or(Some(now + STRAGGLERS));
        plan
    }

    /// Removing a revision is an order to stop it, so that one needs no way to be woken.
    fn app_blocker(&self) -> Option<Blocker> {
        self.workload.scale.filter(|scale| *scale > 0)?;
        let is_local = self.spec.revision().process.is_some();
        // A process that has been replaced gets no requests, and may have its successor's port.
        if is_local && self.leaving.is_some() {
            return None;
        }
        let is_wakeable = self.spec.app.wakes_on_request(self.spec.revision())
            || self.ties.named_by_others
            || self.scheduled.is_some()
            || self.on_trial
            || self.leaving.is_some();
        // A local process was started under the last good version, which goes on in full.
        let fault = self.ties.blocker.as_deref().filter(|b| !is_local || **b != Blocker::Refused);
        fault.cloned().or((!is_wakeable).then_some(Blocker::Unwakeable))
    }

    pub fn carry_out(&mut self, plan: &Plan) {
        self.lead.carry_out(plan, &*self.backend, &self.on_change);
    }

    fn resolve_scaling(&mut self) {
        let (mut scaling, complaints) =
            self.spec.app.scaling(self.spec.revision(), &self.workload.annotations);
        scaling.min_scale = scaling.min_scale.max(self.scheduled_floor());
        (self.scaling, self.complaints) = (SCALINGS.intern(scaling), complaints.into());
    }

    fn scheduled_floor(&self) -> u32 {
        self.scheduled.map_or(0, |(floor, _)| floor)
    }
}

/// Adds to the plan's reason, which may be the leader's and have it already.
fn note(plan: &mut Plan, text: &str) {
    if !plan.reason.contains(text) {
        plan.reason += text;
    }
}
