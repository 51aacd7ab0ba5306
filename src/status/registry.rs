//! Where the control loop leaves what the admin port shows, so that no query waits for the loop.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use super::Heartbeat;
use super::cold_starts::ColdStarts;
use super::{Decision, PodPhase, Problem, Replicas};
use crate::app::{PodId, RevisionId};
use crate::autoscaler::WriteOutcome;
use crate::gate::Gate;
use crate::sync::lock;

/// The ways a write can end, with their labels.
pub const WRITE_RESULTS: [(WriteOutcome, &str); 4] = [
    (WriteOutcome::Done, "ok"),
    (WriteOutcome::Conflict, "conflict"),
    (WriteOutcome::Refused, "refused"),
    (WriteOutcome::Unanswered, "unanswered"),
];

#[derive(Default)]
pub struct StatusRegistry {
    pub heartbeat: Heartbeat,
    entries: Mutex<Vec<Weak<RevisionEntry>>>,
    problems: Mutex<Vec<Problem>>,
    replicas: Mutex<Option<Replicas>>,
    started: AtomicBool,
    stopping: AtomicBool,
}

/// One revision. It is on the board for as long as its owner keeps it.
pub struct RevisionEntry {
    pub gate: Arc<Gate>,
    pub created: Instant,
    record: Mutex<RevisionSnapshot>,
}

/// A revision as of the control loop's last look.
pub struct RevisionSnapshot {
    pub id: RevisionId,
    pub desired: u32,
    pub ready: u32,
    pub reason: Arc<str>,
    pub retiring: bool,
    pub pods: Box<[PodRecord]>,
    pub warnings: Vec<String>,
    pub decisions: VecDeque<Decision>,
    pub wrong_victims: u64,
    pub cold_starts: Option<Box<ColdStarts>>,
    pub writes: [u64; WRITE_RESULTS.len()],
}

pub struct PodRecord {
    pub id: PodId,
    pub name: Arc<str>,
    pub phase: PodPhase,
    pub address: Option<SocketAddr>,
}

impl RevisionSnapshot {
    pub fn is_awake(&self) -> bool {
        self.desired > 0 || self.ready > 0
    }

    pub fn count_write(&mut self, result: WriteOutcome) {
        for ((kind, _), count) in WRITE_RESULTS.iter().zip(&mut self.writes) {
            *count += u64::from(*kind == result);
        }
    }
}

impl RevisionEntry {
    pub fn snapshot(&self) -> MutexGuard<'_, RevisionSnapshot> {
        lock(&self.record)
    }
}

impl StatusRegistry {
    pub fn enter(&self, id: RevisionId, gate: Arc<Gate>) -> Arc<RevisionEntry> {
        let record = Mutex::new(RevisionSnapshot {
            id,
            desired: 0,
            ready: 0,
            reason: "just loaded".into(),
            retiring: false,
            pods: Box::default(),
            warnings: Vec::new(),
            decisions: VecDeque::new(),
            wrong_victims: 0,
            cold_starts: None,
            writes: Default::default(),
        });
        let entry = Arc::new(RevisionEntry { gate, created: Instant::now(), record });
        // Loading thousands of Apps is one long turn of the loop, and each of them is progress.
        self.heartbeat.beat();
        lock(&self.entries).push(Arc::downgrade(&entry));
        entry
    }

    /// Forgets the entries that are gone.
    pub fn tidy(&self) {
        lock(&self.entries).retain(|entry| entry.strong_count() > 0);
    }

    /// By name, and a retiring revision after one that has taken its name.
    pub fn entries(&self) -> Vec<Arc<RevisionEntry>> {
        let mut entries: Vec<_> = lock(&self.entries).iter().filter_map(Weak::upgrade).collect();
        entries.sort_by_cached_key(|entry| {
            let record = entry.snapshot();
            (record.id.clone(), record.retiring)
        });
        entries
    }

    /// How many requests are held, and how many are in flight.
    pub fn open_requests(&self) -> (u32, u32) {
        let counts = self.entries().into_iter().map(|entry| entry.gate.counts());
        counts.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
    }

    /// Stops every gate from holding, and gives how many requests that refuses.
    pub fn stop_holding(&self) -> u32 {
        self.entries().iter().map(|entry| entry.gate.stop_holding()).sum()
    }

    pub fn set_problems(&self, problems: Vec<Problem>) {
        *lock(&self.problems) = problems;
    }

    pub fn problems(&self) -> Vec<Problem> {
        lock(&self.problems).clone()
    }

    pub fn set_replicas(&self, replicas: Replicas) {
        *lock(&self.replicas) = Some(replicas);
    }

    pub fn replicas(&self) -> Option<Replicas> {
        lock(&self.replicas).clone()
    }

    /// Whether some App or pod is still unknown, or the leader has yet to be heard.
    pub fn is_starting(&self) -> bool {
        !self.started.load(Relaxed) || lock(&self.replicas).as_ref().is_some_and(|all| !all.joined)
    }

    pub fn set_started(&self) {
        self.started.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub fn set_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }
}
