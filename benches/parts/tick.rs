//! One second of an awake revision: read the gate, decide, and give the gate the pods.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use wakegate::app::{Fleet, Scaling};
use wakegate::autoscaler::{Facts, Scaler};
use wakegate::gate::Gate;

use super::gate::supply;
use super::ready_pods;

/// What the defaults aim for, so that the scale stands.
const REQUESTS_PER_POD: u32 = 70;

pub fn tick(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tick");
    for (count, seconds) in [(1, 60), (100, 60), (1, 3600)] {
        let (pods, scale) = (ready_pods(count), u32::from(count));
        let fleet = Fleet { scale: Some(scale), pods, synced: true, ..Fleet::default() };
        let scaling = Scaling { window: Duration::from_secs(seconds), ..Scaling::default() };
        let (mut now, mut scaler) = (Instant::now(), Scaler::default());
        let gate = Gate::new(now, || {});
        (0..scale * REQUESTS_PER_POD).for_each(|_| gate.arrive(now));

        let mut second = || {
            now += Duration::from_secs(1);
            let (load, scaling, fleet) = (&gate.load(now), &scaling, &fleet);
            scaler.record(now, scaling, gate.sample(now));
            let facts = Facts {
                scaling,
                fleet,
                template: 0,
                load,
                all_heard: true,
                app_blocker: None,
                unconfirmed: &[],
                retiring: false,
            };
            assert_eq!(scaler.step(now, &facts).desired, scale);
            supply(&gate, now, &fleet.pods, scaling);
        };
        (0..seconds).for_each(|_| second());
        let id = BenchmarkId::new(format!("a window of {seconds} s, pods"), count);
        group.bench_function(id, |bencher| bencher.iter(&mut second));
    }
}
