//! The pauses between the probes of a pod that is not ready yet.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_secs(2);

/// All pods together get at most this many probes a second. Beyond that, every pause grows by the
/// same factor.
const MAX_TOTAL_RATE: f64 = 4000.0;

thread_local! {
    /// This is how many probes a second all pods would get without that limit.
    static TOTAL_RATE: Cell<f64> = const { Cell::new(0.0) };
}

/// Each pause is 1% of the time waited so far, so probing lengthens a start by at most 1%.
pub struct ProbeInterval {
    since: Instant,
    rate: f64,
}

impl ProbeInterval {
    pub fn new() -> Self {
        Self { since: Instant::now(), rate: 0.0 }
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next(self.since.elapsed())).await;
    }

    fn next(&mut self, waited: Duration) -> Duration {
        let pause = (waited / 100).clamp(SHORTEST, LONGEST);
        self.set_rate(pause.as_secs_f64().recip());
        pause.mul_f64((TOTAL_RATE.get() / MAX_TOTAL_RATE).max(1.0))
    }

    fn set_rate(&mut self, rate: f64) {
        TOTAL_RATE.set(TOTAL_RATE.get() - self.rate + rate);
        self.rate = rate;
    }
}

impl Drop for ProbeInterval {
    fn drop(&mut self) {
        self.set_rate(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_with_the_time_waited() {
        let pause =
            |seconds| ProbeInterval::new().next(Duration::from_secs_f64(seconds)).as_millis();
        assert_eq!([0.0, 0.5, 3.0, 60.0, 86_400.0].map(pause), [5, 5, 30, 600, 2000]);
    }

    #[test]
    fn many_starting_pods_share_one_budget() {
        let mut intervals: Vec<ProbeInterval> = (0..1000).map(|_| ProbeInterval::new()).collect();
        let pauses: Vec<Duration> = intervals.iter_mut().map(|p| p.next(Duration::ZERO)).collect();
        assert_eq!(pauses[999].as_millis(), 250);
        drop(intervals);
        assert_eq!(ProbeInterval::new().next(Duration::ZERO), SHORTEST);
    }
}
