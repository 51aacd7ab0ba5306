//! Tells what one revision does: once in the log, and in its entry on the admin port.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tracing::{debug, info, warn};

use super::lead::{WriteResult, written};
use super::pool::Pool;
use super::stopwatch::Stopwatch;
use crate::app::{Blocker, Interner, Load, Pod, PodState, RevisionId, ScaleChange};
use crate::autoscaler::{Event, Plan};
use crate::backend::ScaleError;
use crate::status::{Decision, PodPhase, PodRecord, RevisionEntry};

/// How the warning about a failed write begins.
pub const WRITE_FAILED: &str = "could not set the scale";
const DECISIONS_KEPT: usize = 32;
/// How long a mishap stays among the warnings of a revision that is awake.
const MISHAP_SHOWN: Duration = Duration::from_secs(3600);

/// Nearly all sleeping revisions give the same one.
pub static REASONS: Interner<str> = Interner::empty();

pub struct Journal {
    pub entry: Arc<RevisionEntry>,
    /// The last decision's scale and cause.
    decided: Option<(u32, &'static str)>,
    /// Since when requests have been held with no pod ready.
    holding_since: Option<Instant>,
    /// `None` until the first write.
    writes: Option<Box<Writes>>,
    /// The latest of each kind.
    mishaps: Vec<(Discriminant<Event>, Instant, String)>,
}

#[derive(Default)]
struct Writes {
    stopwatch: Stopwatch,
    /// The one that was logged last, until it succeeds. Its retries are not news.
    logged: Option<(u32, u32)>,
    failure: Option<String>,
}

impl Journal {
    pub fn new(entry: Arc<RevisionEntry>) -> Self {
        Self { entry, decided: None, holding_since: None, writes: None, mishaps: Vec::new() }
    }

    pub fn rename(&mut self, id: RevisionId) {
        self.entry.snapshot().id = id;
    }

    fn id(&self) -> RevisionId {
        self.entry.snapshot().id.clone()
    }

    pub fn wrote(&mut self, result: &WriteResult) {
        self.entry.snapshot().count_write(written(result));
        let writes = self.writes.get_or_insert_default();
        writes.stopwatch.wrote(written(result));
        writes.logged.take_if(|_| result.is_ok());
        writes.failure = match result {
            Ok(()) | Err(ScaleError::Conflict) => None,
            Err(error) => Some(format!("{WRITE_FAILED}: {error}")),
        };
    }

    pub fn mishaps(&mut self, now: Instant, events: &[Event]) {
        for event in events {
            let text = match event {
                Event::WrongVictim { pod } => {
                    self.entry.snapshot().wrong_victims += 1;
                    format!("a scale-down removed {pod} rather than a drained pod")
                }
                Event::RivalWrite { from, to } => format!(
                    "someone else changed the scale from {from} to {to}; leave the count of \
                     replicas to wakegate"
                ),
                Event::DrainTimedOut { requests } => format!(
                    "drainTimeout passed with {requests} still open; raise it if requests may \
                     run so long"
                ),
                Event::Slept => continue,
            };
            self.mishaps.retain(|(kind, ..)| *kind != discriminant(event));
            self.mishaps.push((discriminant(event), now, text));
        }
    }

    /// Comes before the gate has `plan`, so that no client is answered ahead of the status.
    pub fn show(&self, plan: &Plan, pool: &Pool, old: &[Pool]) {
        let own = pool.workload.pods.iter().map(|pod| (pod, plan.draining.contains(&pod.id)));
        let former = old.iter().flat_map(|pool| &pool.workload.pods).map(|pod| (pod, true));
        let pods = own.chain(former).map(|(pod, draining)| pod_record(pod, draining)).collect();
        let mut record = self.entry.snapshot();
        record.reason = REASONS.intern(plan.reason.as_str());
        record.desired = plan.desired;
        record.ready = pool.ready();
        record.retiring = pool.exit().is_some();
        record.pods = pods;
    }

    /// `load` is what `plan` was made for; the gate has the plan by now. `former` are the blockers
    /// of the pools that an edit has replaced.
    pub fn stepped(
        &mut self,
        now: Instant,
        plan: &Plan,
        load: &Load,
        pool: &Pool,
        former: &[Blocker],
    ) {
        self.mishaps(now, &plan.events);
        let decision = self.decision(plan);
        self.follow_scale(plan);
        self.follow_wake(now, plan, load, pool.ready());
        // The gate let them go during this step, so the clock is read anew.
        let released = || has_released(&self.entry, load).then(Instant::now);
        let cold_start = (self.writes.as_mut())
            .and_then(|writes| writes.stopwatch.step(now, plan, (load, &pool.workload), released));
        let warnings = self.warnings(now, pool, &plan.blockers, former);

        let mut record = self.entry.snapshot();
        for warning in warnings.iter().filter(|warning| !record.warnings.contains(warning)) {
            warn!(revision = %record.id, "{warning}");
        }
        if let Some(decision) = decision {
            if record.decisions.len() == DECISIONS_KEPT {
                record.decisions.pop_front();
            }
            record.decisions.reserve_exact(1);
            record.decisions.push_back(decision);
        }
        if let Some(phases) = cold_start {
            record.cold_starts.get_or_insert_default().record(phases);
        }
        record.warnings = warnings;
    }

    fn decision(&mut self, plan: &Plan) -> Option<Decision> {
        let Plan { desired, cause, reason, .. } = plan;
        if self.decided.replace((*desired, cause)) == self.decided {
            return None;
        }
        debug!(revision = %self.id(), desired, reason, "decided");
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Some(Decision { time, desired: *desired, reason: REASONS.intern(reason.as_str()) })
    }

    fn follow_scale(&mut self, plan: &Plan) {
        if plan.events.contains(&Event::Slept) {
            info!(revision = %self.id(), "sleeping");
        }
        let Some(ScaleChange { from, to, .. }) = plan.write else { return };
        let logged = &mut self.writes.get_or_insert_default().logged;
        if logged.replace((from, to)) == *logged || to == 0 {
            return;
        }
        let verb = if from == 0 { "waking" } else { "scaling" };
        info!(revision = %self.id(), reason = plan.reason, "{verb} from {from} to {to}");
    }

    fn follow_wake(&mut self, now: Instant, plan: &Plan, load: &Load, ready: u32) {
        if ready == 0 {
            let oldest = (load.held > 0).then(|| now - load.oldest_wait);
            self.holding_since = self.holding_since.or(oldest).filter(|_| plan.desired > 0);
        } else if let Some(since) = self.holding_since
            && has_released(&self.entry, load)
        {
            self.holding_since = None;
            let (waited, held) = (now - since, load.held);
            info!(revision = %self.id(), ready, "awake after {waited:.1?}, releasing {held} held");
        }
    }

    fn warnings(
        &mut self,
        now: Instant,
        pool: &Pool,
        blockers: &[Blocker],
        former: &[Blocker],
    ) -> Vec<String> {
        self.mishaps.retain(|(_, at, _)| now - *at < MISHAP_SHOWN);
        let workload = &pool.workload;
        let rivals = workload.rivals.iter().map(|rival| {
            format!("{rival} also sets the scale; remove it, or have it leave replicas alone")
        });
        (workload.problem.iter().cloned())
            .chain(workload.failure.iter().map(|failure| format!("starts fail: {failure}")))
            .chain(workload.killed.clone())
            .chain(self.writes.as_ref().and_then(|writes| writes.failure.clone()))
            .chain(Blocker::sentences(blockers))
            .chain(
                Blocker::sentences(former)
                    .map(|text| format!("for the pods from before an edit, {text}")),
            )
            .chain(pool.complaints.iter().cloned())
            .chain(rivals)
            .chain(self.mishaps.iter().map(|(.., text)| text.clone()))
            .collect()
    }
}

/// Whether the gate has begun to let go of the requests that `load` found held.
fn has_released(entry: &RevisionEntry, load: &Load) -> bool {
    let (held, in_flight) = entry.gate.counts();
    load.held == 0 || held < load.held || in_flight > load.in_flight
}

fn pod_record(pod: &Pod, draining: bool) -> PodRecord {
    let phase = match pod.state {
        PodState::Terminating => PodPhase::Terminating,
        _ if draining => PodPhase::Draining,
        PodState::Ready => PodPhase::Ready,
        PodState::Unready => PodPhase::Unready,
    };
    let address = pod.address.as_ref().map(|address| address.socket());
    PodRecord { id: pod.id.clone(), name: pod.name.clone(), phase, address }
}
