//! Finds the pods that fail more of their requests than the other pods do.
//!
//! Each pod collects evidence in a cumulative-sum (CUSUM) test, which asks whether its failures are
//! better explained by a fault of its own than by the failure rate of its peers. A failure that the
//! peers share adds almost nothing, so a broken route or a database that is down ejects no pod.
//!
//! A success only adds to an atomic counter. All the arithmetic waits for the next failure.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;

/// A pod is ejected at this log-likelihood ratio. Five failures in a row reach it if the peers have
/// none, and chance reaches it less than once in a million requests.
const THRESHOLD: f64 = 15.0;
/// Peers are assumed to fail at least this often, so that a single failure proves nothing.
const LOWEST_RATE: f64 = 0.02;
/// The weights of the latest request in the two moving averages of the failure rate. The first
/// notices a shared fault within a few requests, and the second remembers a steady one.
const WEIGHTS: [f64; 2] = [1.0 / 4.0, 1.0 / 32.0];
/// A pod with this recent failure rate, which takes eight failures in a row, serves nobody.
const FAILING_RATE: f64 = 0.89;
const EJECTION: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// The backoff starts again for a pod whose last ejection ended this long ago.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// Cancellations this close together count as one, since a browser that leaves a page makes many.
const CANCELLATION_SPACING: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    InService,
    Ejected,
    /// The ejection has ended, and the pod gets one request at a time until one has a result.
    OnTrial,
}

/// What one pod's requests have met.
#[derive(Default)]
pub(super) struct OutlierState {
    pub phase: Phase,
    /// This many of the pod's successes are included in the other fields.
    successes: u64,
    rates: [f64; 2],
    evidence: f64,
    last_cancellation: Option<Instant>,
    /// How often the pod has been ejected in a row, and when the latest ejection ends.
    ejections: Option<(u32, Instant)>,
}

impl OutlierState {
    /// The pod's failure rate, given its count of successes. Of the two averages the higher is
    /// used, so that an error in the estimate spares a pod rather than ejects one.
    pub fn failure_rate(&self, successes: u64) -> f64 {
        let [recent, steady] = self.rates_at(successes);
        recent.max(steady)
    }

    pub fn is_failing(&self, successes: u64) -> bool {
        self.rates_at(successes)[0] >= FAILING_RATE
    }

    pub fn has_no_history(&self, successes: u64) -> bool {
        successes == 0 && self.rates == [0.0; 2]
    }

    fn rates_at(&self, successes: u64) -> [f64; 2] {
        let new = i32::try_from(successes - self.successes).unwrap_or(i32::MAX);
        [0, 1].map(|index| self.rates[index] * (1.0 - WEIGHTS[index]).powi(new))
    }

    /// Records a failure, and returns whether the pod should be ejected. The alternative to
    /// `peer_rate` is that the pod also fails half of the requests that its peers would serve.
    pub fn record_failure(&mut self, successes: u64, peer_rate: f64) -> bool {
        let rates = self.rates_at(successes);
        self.rates = [0, 1].map(|index| rates[index] + (1.0 - rates[index]) * WEIGHTS[index]);
        let new_successes = (successes - self.successes) as f64;
        self.successes = successes;

        let expected = peer_rate.max(LOWEST_RATE);
        let if_faulty = f64::midpoint(expected, 1.0);
        let before = (self.evidence + new_successes * 0.5_f64.ln()).max(0.0);
        self.evidence = THRESHOLD.min(before + (if_faulty / expected).ln());
        if self.phase == Phase::OnTrial {
            self.phase = Phase::InService;
        }
        self.phase == Phase::InService && self.evidence >= THRESHOLD
    }

    pub fn counts_cancellation(&mut self, now: Instant) -> bool {
        let counts = self.last_cancellation.is_none_or(|last| now >= last + CANCELLATION_SPACING);
        if counts {
            self.last_cancellation = Some(now);
        }
        counts
    }

    pub fn eject(&mut self, now: Instant) {
        let earlier = self.ejections.filter(|(_, ended)| now < *ended + FORGET_AFTER);
        let count = earlier.map_or(0, |(count, _)| count).saturating_add(1);
        self.ejections = Some((count, now + EJECTION.after(count)));
        self.phase = Phase::Ejected;
    }

    pub fn ejected_until(&self) -> Option<Instant> {
        self.ejections.filter(|_| self.phase == Phase::Ejected).map(|(_, until)| until)
    }

    /// Begins a trial when the ejection ends, and ends the trial at the first success.
    pub fn advance(&mut self, now: Instant, successes: u64) {
        if self.ejected_until().is_some_and(|until| now >= until) {
            // One more failure ejects the pod again, unless its peers have begun to fail too.
            (self.rates, self.successes) = (self.rates_at(successes), successes);
            (self.phase, self.evidence) = (Phase::OnTrial, THRESHOLD - 1.0);
        } else if self.phase == Phase::OnTrial && successes > self.successes {
            self.phase = Phase::InService;
        }
    }

    pub fn reinstate(&mut self) {
        (self.phase, self.evidence, self.ejections) = (Phase::InService, 0.0, None);
    }
}
