//! Counts how a revision's requests ended and how long they took. The counters belong to the gate,
//! so recording needs no lookup and they are freed with the revision.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::histogram::Histogram;
use super::outcome::Outcome;

#[derive(Default)]
pub struct RequestMetrics {
    outcomes: [AtomicU64; Outcome::ALL.len()],
    /// This is the time from arrival to the end of the response.
    pub duration: Histogram,
    /// This is the time in the queue, and counts only requests that were held.
    pub held: Histogram,
}

impl RequestMetrics {
    pub(super) fn record(&self, outcome: Outcome, duration: Duration, held: Option<Duration>) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
        self.duration.record(duration);
        if let Some(held) = held {
            self.held.record(held);
        }
    }

    pub fn reset(&self) {
        self.outcomes.iter().for_each(|count| count.store(0, Relaxed));
        self.duration.reset();
        self.held.reset();
    }

    pub fn total(&self) -> u64 {
        self.outcomes.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(Relaxed)
    }
}
