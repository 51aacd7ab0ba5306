//! A revision in virtual time: the real gate and reconciler between scripted clients and a model of
//! Kubernetes. The benchmark and the property tests share it.

mod cluster;
pub mod loads;
mod plain;
mod reconciled;
mod world;

use std::time::{Duration, Instant};

pub use cluster::Platform;
pub use plain::Plain;
pub use reconciled::Reconciled;
use wakegate::app::{Load, ScaleChange, Scaling, WorkloadState};
use wakegate::autoscaler::Event;
use wakegate::gate::Gate;
use wakegate::revision::WriteResult;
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

/// What the rules have to go by.
#[derive(Clone, Copy)]
pub struct Revision<'a> {
    pub gate: &'a Gate,
    pub scaling: &'a Scaling,
    pub workload: &'a WorkloadState,
}

/// What the rules have decided, and the load that they found.
#[derive(Debug)]
#[allow(dead_code, reason = "only the property tests read all of it")]
pub struct Step {
    pub load: Load,
    pub desired: u32,
    pub write: Option<ScaleChange>,
    pub events: Vec<Event>,
    pub next: Option<Instant>,
}

/// What decides the scale, and updates the gate.
pub trait Rules {
    fn new(now: Instant) -> Self;
    fn step(
        &mut self,
        now: Instant,
        revision: &Revision<'_>,
        last_write: Option<WriteResult>,
    ) -> Step;
}
