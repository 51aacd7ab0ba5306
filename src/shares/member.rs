//! A member's side: the orders that it has, and the reports that it owes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::message::Assignment;
use super::{FENCE, Key, LeaderMessage, MemberMessage, Report, ScaleDecision};
use crate::app::{PodId, Sample, WorkloadState};
use crate::autoscaler::Plan;

/// Pods that a former leader was draining stay closed for this long, since its write of the scale
/// may still be on its way.
const INHERITANCE: Duration = Duration::from_secs(10);
/// While requests wait for a permit, the age of the oldest is reported at an eighth of that age,
/// within these bounds. Nothing else would tell the leader that the queue has moved.
const QUEUE_REPORTS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(100));

/// What a revision's gate is to be given.
#[derive(Debug, Default)]
pub struct EffectiveAssignment {
    pub shares: Vec<(PodId, u32)>,
    /// The pods that get nothing new.
    draining: Vec<PodId>,
    /// No leader knows of this replica, so no pod gets anything new.
    shut: bool,
    /// The leader's word, while it is being heard.
    decision: Option<ScaleDecision>,
    /// When time alone changes these terms.
    until: Option<Instant>,
}

impl EffectiveAssignment {
    /// Puts the leader's decision in place of this replica's own, and gives the leader's reason if
    /// there is one.
    pub fn impose(&self, plan: &mut Plan, workload: &WorkloadState) -> Option<&str> {
        // The leader learns of a wake from the replica that starts it.
        let is_current =
            |word: &&ScaleDecision| workload.scale != Some(0) || word.desired >= plan.desired;
        let decision = self.decision.as_ref().filter(is_current);
        if let Some(decision) = decision {
            (plan.desired, plan.failed) = (decision.desired, decision.failed);
        }
        plan.draining = match self.shut {
            true => workload.pods.iter().map(|pod| pod.id.clone()).collect(),
            false => self.draining.clone(),
        };
        plan.next = plan.next.into_iter().chain(self.until).min();
        decision.map(|decision| decision.reason.as_str())
    }
}

/// When a revision's next report is needed.
#[derive(Clone, Copy, Debug, Default)]
pub struct NextReport {
    pub next: Option<Instant>,
    /// The gate's next call for attention may mean that a permit can change hands.
    pub urgent: bool,
}

#[derive(Default)]
struct Entry {
    assignment: Assignment,
    /// The number and the shares of the order that the gate has.
    given: (u64, Vec<(PodId, u32)>),
    report: Report,
    sent: Option<Instant>,
    inherited: Option<(Vec<PodId>, Instant)>,
}

#[derive(Default)]
pub(super) struct Member {
    entries: BTreeMap<Key, Entry>,
    unsent: BTreeSet<Key>,
    heartbeat_due: bool,
    /// The epoch of the last session.
    epoch: u64,
    /// The last beat of a leader that counts this member. `None` before the first, and once fenced.
    heard: Option<Instant>,
    pub connected: bool,
    /// A leader that can give out shares has been heard, at some time.
    pub joined: bool,
    pub stopping: bool,
    pub leaving: bool,
    /// The revisions whose terms have changed, and whether all have.
    pub changes: BTreeSet<Key>,
    pub all_changed: bool,
}

impl Member {
    /// Opens a session. Orders that the gate has not been given count as lost.
    pub fn connect(&mut self, now: Instant, epoch: u64) {
        let new_leader = std::mem::replace(&mut self.epoch, epoch) != epoch;
        for entry in self.entries.values_mut() {
            (entry.assignment.seq, entry.given.0, entry.report.acked) = (0, 0, 0);
            entry.assignment.shares.clone_from(&entry.given.1);
            let draining = entry.draining(now);
            if new_leader && !draining.is_empty() {
                entry.inherited = Some((draining, now + INHERITANCE));
            }
        }
        self.unsent = self.entries.keys().cloned().collect();
        (self.heartbeat_due, self.connected) = (true, false);
    }

    /// The shares and the draining pods stay as they are.
    pub fn disconnect(&mut self) {
        self.connected = false;
        self.changes.extend(self.entries.keys().cloned());
    }

    pub fn hear(&mut self, now: Instant, message: LeaderMessage) {
        match message {
            LeaderMessage::Heartbeat { settled } => {
                self.all_changed |= self.heard.replace(now).is_none();
                self.joined |= settled;
                if !std::mem::replace(&mut self.connected, true) {
                    self.changes.extend(self.entries.keys().cloned());
                }
            }
            LeaderMessage::Assignment(key, assignment) => {
                let entry = self.entries.entry(key.clone()).or_default();
                // A reason alone waits for the next step, or two replicas would keep each other busy.
                let gist = |assignment: &Assignment| {
                    assignment.decision.as_ref().map(|v| (v.desired, v.failed))
                };
                if assignment.seq != entry.assignment.seq
                    || gist(&assignment) != gist(&entry.assignment)
                {
                    self.changes.insert(key.clone());
                }
                entry.assignment = assignment;
                self.tidy(&key);
            }
        }
    }

    /// What is to be sent to the leader now.
    pub fn say(&mut self) -> Vec<MemberMessage> {
        let mut messages = Vec::new();
        for key in std::mem::take(&mut self.unsent) {
            let report = self.entries.get(&key).map(|entry| entry.report.clone());
            self.tidy(&key);
            messages.extend(report.map(|report| MemberMessage::Report(key, Box::new(report))));
        }
        if std::mem::take(&mut self.heartbeat_due) {
            let heartbeat = MemberMessage::Heartbeat { stopping: self.stopping };
            messages.push(if self.leaving { MemberMessage::Leave } else { heartbeat });
        }
        messages
    }

    pub fn has_to_say(&self) -> bool {
        self.heartbeat_due || !self.unsent.is_empty()
    }

    pub fn heartbeat(&mut self) {
        self.heartbeat_due = true;
    }

    /// Gives up everything if no leader has been heard for so long that this member may have been
    /// written off. Gives whether it did.
    pub fn fence(&mut self, now: Instant) -> bool {
        if self.heard.take_if(|heard| now >= *heard + FENCE).is_none() {
            return false;
        }
        self.entries.values_mut().for_each(|entry| entry.assignment.shares.clear());
        (self.connected, self.all_changed) = (false, true);
        true
    }

    /// The gate must be given these, and a report posted, before anything else is done here.
    pub fn effective_assignment(&mut self, now: Instant, key: &Key) -> EffectiveAssignment {
        self.changes.remove(key);
        let shut = self.heard.is_none();
        let Some(entry) = self.entries.get_mut(key) else {
            return EffectiveAssignment { shut, ..EffectiveAssignment::default() };
        };
        entry.inherited.take_if(|(_, until)| now >= *until);
        entry.given = (entry.assignment.seq, entry.assignment.shares.clone());
        EffectiveAssignment {
            shares: entry.assignment.shares.clone(),
            draining: entry.draining(now),
            shut,
            decision: entry.assignment.decision.clone().filter(|_| self.connected),
            until: entry.inherited.as_ref().map(|(_, until)| *until),
        }
    }

    /// Notes a revision's state, to be sent if it is news. `shares` and `acked` are filled in here.
    pub fn submit_report(&mut self, now: Instant, key: &Key, mut report: Report) -> NextReport {
        if report.is_blank() && !self.entries.contains_key(key) {
            return NextReport::default();
        }
        let entry = self.entries.entry(key.clone()).or_default();
        (report.acked, report.shares) = entry.given.clone();
        report.load.pods.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let kept: Option<Sample> = entry.report.sample.filter(|_| !report.is_blank());
        report.sample = report.sample.or(kept);

        let Report { load, usable, shares, .. } = &report;
        let queued = load.held > 0 && !usable.is_empty();
        let period = (load.oldest_wait / 8).clamp(QUEUE_REPORTS.0, QUEUE_REPORTS.1);
        let due = queued && entry.sent.is_none_or(|sent| now >= sent + period);
        let shares: BTreeMap<_, _> = shares.iter().map(|(pod, share)| (pod, *share)).collect();
        let share = |pod| shares.get(pod).copied().unwrap_or(0);
        let owes_permits = load.pods.iter().any(|pod| pod.in_flight > share(&pod.id));
        let urgent = report.limit > 0 && (load.held == 0 || owes_permits);

        if due || report.timeless() != entry.report.timeless() {
            self.unsent.insert(key.clone());
            entry.sent = Some(now);
        }
        entry.report = report;
        let next = entry.sent.filter(|_| queued).map(|sent| sent + period);
        self.tidy(key);
        NextReport { next, urgent }
    }

    /// Answers for a revision that has no gate here.
    pub fn withdraw(&mut self, now: Instant, key: &Key) {
        self.changes.remove(key);
        if let Some(entry) = self.entries.get_mut(key) {
            entry.assignment.shares.clear();
            (entry.given, entry.inherited) = ((entry.assignment.seq, Vec::new()), None);
            self.submit_report(now, key, Report::default());
        }
    }

    fn tidy(&mut self, key: &Key) {
        let is_spent = |Entry { assignment, report, inherited, .. }: &Entry| {
            (report.is_blank() && report.acked >= assignment.seq && inherited.is_none())
                && (assignment.shares.is_empty()
                    && assignment.departed.is_empty()
                    && assignment.decision.is_none())
        };
        if !self.unsent.contains(key) && self.entries.get(key).is_some_and(is_spent) {
            self.entries.remove(key);
        }
    }
}

impl Entry {
    fn draining(&self, now: Instant) -> Vec<PodId> {
        let inherited = self.inherited.iter().filter(|(_, until)| now < *until);
        let assigned = self.assignment.decision.iter().flat_map(|decision| &decision.draining);
        let all: BTreeSet<_> = inherited
            .flat_map(|(pods, _)| pods)
            .chain(assigned)
            .chain(&self.assignment.departed)
            .collect();
        all.into_iter().cloned().collect()
    }
}
