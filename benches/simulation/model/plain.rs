//! Knative's plain rules, from wakegate's own windows and algorithm: a tick every two seconds, and
//! the count written as it comes. Both sides sleep after the same idle time.

use std::time::Instant;

use wakegate::app::{Hold, PodState, Sample, ScaleChange, Span};
use wakegate::autoscaler::{Averages, History, Kpa};
use wakegate::gate::GateUpdate;
use wakegate::revision::WriteResult;

use super::{Revision, Rules, Step};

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
    fn new(_: Instant) -> Self {
        Self::default()
    }

    fn step(
        &mut self,
        now: Instant,
        revision: &Revision<'_>,
        last_write: Option<WriteResult>,
    ) -> Step {
        let Revision { gate, scaling, workload } = *revision;
        self.writing &= last_write.is_none();
        if let Some(awake) =
            self.awake.as_mut().filter(|awake| now >= awake.sampled + Sample::PERIOD)
        {
            awake.history.record(now, scaling, &gate.sample(now));
            awake.sampled = now;
        }
        gate.arm_notify();
        let load = gate.load(now);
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
        let desired = self.desired;
        // Knative releases everything to the first pod.
        let hold = &Hold { activation_wait: Span::secs(0), ..Hold::default() };
        let pods = &workload.pods;
        let shares: &Vec<_> = &pods.iter().map(|pod| (pod.id.clone(), u32::MAX)).collect();
        gate.update(
            now,
            &GateUpdate { pods, desired, draining: &[], shares, scaling, hold, closed: None },
        );
        Step {
            load,
            desired,
            write: from.map(|from| ScaleChange { from, to: desired, victims: Vec::new() }),
            events: Vec::new(),
            next: self.awake.as_ref().map(|awake| awake.sampled + Sample::PERIOD),
        }
    }
}
