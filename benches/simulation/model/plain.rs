//! Knative's plain rules, from wakegate's own windows and algorithm: a tick every two seconds, and
//! the count written as it comes. Both sides sleep after the same idle time.

use std::time::{Duration, Instant};

use wakegate::app::{Hold, PodState, Sample, ScaleChange, Scaling, Span};
use wakegate::autoscaler::{Averages, History, Kpa, Plan, ScalerInput, WriteOutcome};

use super::Rules;

#[derive(Default)]
pub struct Plain {
    awake: Option<Awake>,
    desired: u32,
    writing: bool,
}

struct Awake {
    history: History,
    kpa: Kpa,
    sampled: Instant,
    ticked: Instant,
}

impl Rules for Plain {
    /// Knative releases everything to the first pod.
    fn hold() -> Hold {
        Hold { activation_wait: Span::secs(0), ..Hold::default() }
    }

    fn record(&mut self, now: Instant, scaling: &Scaling, sample: Sample) {
        if let Some(awake) = &mut self.awake {
            awake.history.record(now, scaling, &sample);
            awake.sampled = now;
        }
    }

    fn step(&mut self, now: Instant, input: &ScalerInput<'_>) -> Plan {
        let ScalerInput { scaling, workload, load, .. } = *input;
        let ready = workload.pods.iter().filter(|pod| pod.state == PodState::Ready).count() as u32;
        let averages = match &self.awake {
            Some(awake) if awake.sampled < awake.ticked + Kpa::TICK => None,
            Some(awake) => awake.history.averages(now, scaling),
            // The first request is reported at once, as a concurrency of one.
            None => (load.held > 0).then_some(Averages { stable: 1.0, panic: 1.0 }),
        };
        if let Some(averages) = averages {
            let awake = self.awake.get_or_insert_with(|| Awake {
                history: History::new(now, scaling.metric),
                kpa: Kpa::default(),
                sampled: now,
                ticked: now,
            });
            awake.ticked = now;
            self.desired =
                awake.kpa.tick(now, scaling, ready, averages).clamp(1, scaling.max_scale);
        }
        if load.idle_for >= scaling.scale_to_zero_after {
            (self.awake, self.desired) = (None, 0);
        }
        let from = workload.scale.filter(|scale| *scale != self.desired && !self.writing);
        self.writing |= from.is_some();
        Plan {
            desired: self.desired,
            write: from.map(|from| ScaleChange { from, to: self.desired, victims: Vec::new() }),
            next: self.awake.as_ref().map(|awake| awake.sampled + Duration::from_secs(1)),
            ..Plan::default()
        }
    }

    fn written(&mut self, _: Instant, _: WriteOutcome) {
        self.writing = false;
    }
}
