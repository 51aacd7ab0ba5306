//! How much load the requests held during a start really stand for.
//!
//! A backlog grows with the length of the start, not with the work in it: 100 requests a second of
//! 10 ms each are a concurrency of 1, yet after 10 s a thousand are held.

use std::time::{Duration, Instant};

use crate::app::{Load, Metric, Sample, Scaling};

/// The backlog is to be cleared in this share of the time it took to build up.
const CLEARING_SHARE: f64 = 0.1;
/// Arrivals over less than this are too uneven to be called a rate.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);
/// Up to `BURST` requests that open a wake within `BURST_SPAN` count in full, however short earlier
/// ones were: they were sent side by side, and may be long ones.
const BURST: u32 = 10;
const BURST_SPAN: Duration = Duration::from_millis(250);
/// The weight that earlier measurements keep after each sample that has a new one.
const DECAY: f64 = 0.95;

/// The mean time that a request spends at its pod. It is kept across sleeps.
#[derive(Debug, Default)]
pub(super) struct ServiceTime {
    requests: f64,
    seconds: f64,
}

impl ServiceTime {
    pub fn learn(&mut self, sample: &Sample) {
        if sample.served > 0 {
            self.requests = self.requests * DECAY + f64::from(sample.served);
            self.seconds = self.seconds * DECAY + sample.service_time.as_secs_f64();
        }
    }

    pub fn mean(&self) -> Option<f64> {
        (self.requests > 0.0).then(|| self.seconds / self.requests)
    }
}

/// The requests that are held because no pod is ready.
#[derive(Debug)]
pub(super) struct Backlog {
    /// The highest concurrency and arrival rate that the backlog has implied. They never fall,
    /// since stopping a pod that is half started wastes its start.
    concurrency: f64,
    rate: f64,
    /// Whether `concurrency` rests on a known service time.
    sized: bool,
    cleared_by: Instant,
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self { concurrency: 0.0, rate: 0.0, sized: false, cleared_by: now }
    }

    pub fn observe(&mut self, now: Instant, load: &Load, service_time: &ServiceTime) {
        let held = f64::from(load.held);
        let span = load.oldest_wait.max(SHORTEST_SPAN);
        let rate = held / span.as_secs_f64();
        let burst = if load.oldest_wait <= BURST_SPAN { load.held.min(BURST) } else { 0 };
        let concurrency = service_time.mean().map_or(held, |service| {
            let (arriving, clearing) = (rate * service, rate * service / CLEARING_SHARE);
            (arriving + clearing).clamp(f64::from(burst), held)
        });
        self.concurrency = self.concurrency.max(concurrency);
        self.rate = self.rate.max(rate);
        self.sized = service_time.mean().is_some();
        // Steps are up to a second apart, so the backlog may last that much longer than was
        // observed.
        self.cleared_by = now + span.mul_f64(CLEARING_SHARE) + SHORTEST_SPAN;
    }

    /// The load to plan for, in the unit of the metric.
    pub fn demand(&self, scaling: &Scaling) -> f64 {
        match (scaling.metric, scaling.concurrency_limit) {
            (Metric::Concurrency, _) => self.concurrency,
            (Metric::Rps, 0) => self.rate,
            (Metric::Rps, limit) => {
                self.rate.max(self.concurrency / f64::from(limit) * scaling.target)
            }
        }
    }

    pub fn is_cleared(&self, now: Instant) -> bool {
        now >= self.cleared_by
    }

    /// Removes the time spent waiting for a pod from a sample, so that the windows do not count it
    /// as load.
    pub fn discount(&self, sample: &mut Sample) {
        if self.sized {
            sample.concurrency = sample.concurrency.min(self.concurrency);
        }
    }
}
