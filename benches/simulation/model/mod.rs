//! A revision in virtual time: the real gate and scaler between scripted clients and a model of
//! Kubernetes. The benchmark and the property tests share it.

mod cluster;
pub mod loads;
mod plain;
mod world;

use std::time::{Duration, Instant};

pub use cluster::Platform;
pub use plain::Plain;
use wakegate::app::{Hold, Sample, Scaling};
use wakegate::autoscaler::{Plan, Scaler, ScalerInput, WriteOutcome};
pub use world::run;

pub const SEEDS: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub at: Duration,
    pub work: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub scaling: Scaling,
    pub platform: Platform,
    pub requests: Vec<Request>,
    /// What happens before this is a warm-up, and is not counted.
    pub counted_from: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub requests: u32,
    pub served: u32,
    /// Their pod was deleted under them.
    pub broken: u32,
    /// From a pod's creation to its deletion.
    pub pod_seconds: f64,
    /// From arrival until a pod starts on the request, in the gate or inside the pod.
    pub waited: Duration,
}

impl Outcome {
    /// The totals of one load over all seeds.
    pub fn of<R: Rules>(load: loads::Load) -> Self {
        let mut total = Self::default();
        for seed in 0..SEEDS {
            let scenario = load(&mut fastrand::Rng::with_seed(seed));
            run::<R>(&scenario, seed, &mut total, |_, _, _| {});
        }
        total
    }

    pub fn mean_wait(&self) -> f64 {
        self.waited.as_secs_f64() / f64::from(self.requests)
    }
}

/// What decides the scale.
pub trait Rules: Default {
    fn hold() -> Hold;
    fn record(&mut self, now: Instant, scaling: &Scaling, sample: Sample);
    fn step(&mut self, now: Instant, input: &ScalerInput<'_>) -> Plan;
    fn written(&mut self, now: Instant, written: WriteOutcome);
}

impl Rules for Scaler {
    fn hold() -> Hold {
        Hold::default()
    }

    fn record(&mut self, now: Instant, scaling: &Scaling, sample: Sample) {
        Scaler::record(self, now, scaling, sample);
    }

    fn step(&mut self, now: Instant, input: &ScalerInput<'_>) -> Plan {
        Scaler::step(self, now, input)
    }

    fn written(&mut self, now: Instant, written: WriteOutcome) {
        Scaler::written(self, now, written);
    }
}
