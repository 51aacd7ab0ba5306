//! Decides which revision to reconcile next. A revision with no trigger and no deadline costs no
//! work.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::sync::lock;

/// The least time between two reconciles that traffic asks for. A full gate asks with every request.
const TRAFFIC_PAUSE: Duration = Duration::from_millis(20);
/// The least time between two such reconciles while other replicas may be waiting for a permit.
const URGENT_PAUSE: Duration = Duration::from_millis(1);

/// Identifies a running revision, even when it is renamed. A key is never reused.
pub type RevisionKey = u64;

#[derive(Clone, Copy)]
pub enum Trigger {
    /// The revision's pods or shares changed, or a write ended.
    Changed,
    /// The revision's gate has had traffic that may need a decision.
    Traffic,
    /// Another replica has reported on the revision.
    Reported,
}

#[derive(Default)]
struct Inbox {
    triggers: Mutex<Vec<(RevisionKey, Trigger)>>,
    filled: Notify,
}

/// Asks for one revision to be reconciled, from any thread.
#[derive(Clone)]
pub struct QueueHandle {
    inbox: Arc<Inbox>,
    key: RevisionKey,
}

impl QueueHandle {
    pub fn push(&self, trigger: Trigger) {
        lock(&self.inbox.triggers).push((self.key, trigger));
        self.inbox.filled.notify_one();
    }
}

#[derive(Default)]
struct Entry {
    due: Option<Instant>,
    /// The time of the latest reconcile that traffic asked for, which may still be to come.
    traffic: Option<Instant>,
    /// Whether the revision is in `WorkQueue::ready`.
    is_ready: bool,
}

#[derive(Default)]
pub struct WorkQueue {
    inbox: Arc<Inbox>,
    entries: HashMap<RevisionKey, Entry>,
    deadlines: BTreeSet<(Instant, RevisionKey)>,
    /// The revisions that are due, in the order in which they became due.
    ready: VecDeque<RevisionKey>,
    issued: RevisionKey,
}

impl WorkQueue {
    pub fn open(&mut self) -> RevisionKey {
        self.issued += 1;
        self.entries.insert(self.issued, Entry::default());
        self.issued
    }

    pub fn handle(&self, key: RevisionKey) -> QueueHandle {
        QueueHandle { inbox: self.inbox.clone(), key }
    }

    pub fn close(&mut self, key: RevisionKey) {
        if let Some(due) = self.entries.remove(&key).and_then(|entry| entry.due) {
            self.deadlines.remove(&(due, key));
        }
    }

    /// Makes sure that `key` is reconciled no later than `when`.
    pub fn schedule(&mut self, key: RevisionKey, when: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if entry.is_ready || entry.due.is_some_and(|due| due <= when) {
            return;
        }
        if let Some(due) = entry.due.replace(when) {
            self.deadlines.remove(&(due, key));
        }
        self.deadlines.insert((when, key));
    }

    /// Schedules the triggered revisions, and queues those that are due by `now`.
    pub fn collect_due(&mut self, now: Instant) {
        let triggers = std::mem::take(&mut *lock(&self.inbox.triggers));
        for (key, trigger) in triggers {
            match trigger {
                Trigger::Changed => self.schedule(key, now),
                Trigger::Traffic => self.schedule_for_traffic(key, now),
                Trigger::Reported => self.schedule(key, now + TRAFFIC_PAUSE),
            }
        }
        while let Some(&(_, key)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            self.deadlines.pop_first();
            self.entries.entry(key).and_modify(|entry| (entry.due, entry.is_ready) = (None, true));
            self.ready.push_back(key);
        }
    }

    fn schedule_for_traffic(&mut self, key: RevisionKey, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let when = match entry.traffic {
            Some(next) if next > now => next,
            Some(last) => now.max(last + TRAFFIC_PAUSE),
            None => now,
        };
        entry.traffic = Some(when);
        self.schedule(key, when);
    }

    /// Lets the next request trigger a reconcile at once.
    pub fn end_pause(&mut self, key: RevisionKey) {
        self.entries.entry(key).and_modify(|entry| entry.traffic = None);
    }

    /// Lets the next request trigger a reconcile after only `URGENT_PAUSE`.
    pub fn shorten_pause(&mut self, key: RevisionKey, now: Instant) {
        let last = now.checked_sub(TRAFFIC_PAUSE - URGENT_PAUSE);
        self.entries.entry(key).and_modify(|entry| entry.traffic = entry.traffic.min(last));
    }

    pub fn pop(&mut self) -> Option<RevisionKey> {
        let Some(key) = self.ready.pop_front() else {
            // Every revision is queued at startup, and few are later, so the memory is given back.
            self.ready.shrink_to(64);
            return None;
        };
        self.entries.entry(key).and_modify(|entry| entry.is_ready = false);
        Some(key)
    }

    pub fn depth(&self) -> usize {
        self.ready.len()
    }

    /// Waits until a revision may be due.
    pub async fn wait(&self) {
        let filled = self.inbox.filled.notified();
        match self.deadlines.first() {
            _ if !self.ready.is_empty() => {}
            None => filled.await,
            Some((due, _)) if *due <= Instant::now() => {}
            Some((due, _)) => drop(tokio::time::timeout_at((*due).into(), filled).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn pop_at(queue: &mut WorkQueue, now: Instant) -> Option<RevisionKey> {
        queue.collect_due(now);
        queue.pop()
    }

    #[test]
    fn the_first_request_is_reconciled_at_once_and_a_flood_is_paced() {
        let (mut queue, start) = (WorkQueue::default(), Instant::now());
        let key = queue.open();
        let reconciles: Vec<u32> = (0..70)
            .filter(|tick| {
                queue.handle(key).push(Trigger::Traffic);
                pop_at(&mut queue, start + MS * *tick).is_some()
            })
            .collect();
        assert_eq!(reconciles, [0, 20, 40, 60]);

        queue.end_pause(key);
        queue.handle(key).push(Trigger::Traffic);
        assert_eq!(pop_at(&mut queue, start + MS * 70), Some(key));
    }

    #[test]
    fn a_change_of_pods_does_not_wait_for_the_pause() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        let key = queue.open();
        for trigger in [Trigger::Traffic, Trigger::Changed] {
            queue.handle(key).push(Trigger::Traffic);
            queue.handle(key).push(trigger);
            assert_eq!(pop_at(&mut queue, now), Some(key));
        }
    }

    #[test]
    fn the_earliest_deadline_stands_and_a_closed_key_has_none() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        let (kept, closed) = (queue.open(), queue.open());
        for (key, after) in [(kept, 9), (kept, 5), (kept, 7), (closed, 1)] {
            queue.schedule(key, now + MS * after);
        }
        queue.close(closed);
        queue.schedule(closed, now);
        assert_eq!(pop_at(&mut queue, now + MS * 4), None);
        assert_eq!(pop_at(&mut queue, now + MS * 5), Some(kept));
        assert_eq!(pop_at(&mut queue, now + MS * 10), None);
    }
}
