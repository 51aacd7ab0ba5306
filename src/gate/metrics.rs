//! How a revision's requests ended and how long they took. It lives and goes with its revision, and
//! recording looks nothing up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Histogram, Outcome};

#[derive(Default)]
pub struct RequestMetrics {
    outcomes: [AtomicU64; Outcome::ALL.len()],
    /// From arrival to the end of the response.
    pub duration: Histogram,
    /// Only of requests that were held.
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
