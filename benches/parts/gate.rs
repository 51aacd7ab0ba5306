//! A request's way through the gate, with a permit free and without.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use wakegate::app::{Hold, Pod, Scaling};
use wakegate::gate::{Gate, GateUpdate, Outcome};

use super::ready_pods;

const SERVICE_TIME: Duration = Duration::from_millis(3);

pub fn update(gate: &Gate, now: Instant, pods: &[Pod], scaling: &Scaling) {
    let (desired, hold) = (pods.len() as u32, &Hold::default());
    let limited = pods.iter().filter(|_| scaling.concurrency_limit > 0);
    let shares: &Vec<_> = &limited.map(|pod| (pod.id.clone(), u32::MAX)).collect();
    let update = GateUpdate { pods, desired, draining: &[], shares, scaling, hold, closed: None };
    gate.update(now, &update);
}

fn open(now: Instant, pods: u16, concurrency_limit: u32) -> Arc<Gate> {
    let gate = Gate::new(now, || {});
    update(&gate, now, &ready_pods(pods), &Scaling { concurrency_limit, ..Scaling::default() });
    gate
}

pub fn warm(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pass the gate");
    for (name, limit) in [("no limit", 0), ("a hard limit", 10)] {
        for pods in [1, 100] {
            let now = Instant::now();
            let gate = open(now, pods, limit);
            group.bench_function(BenchmarkId::new(format!("{name}, pods"), pods), |bencher| {
                bencher.iter(|| {
                    gate.arrive(now);
                    drop(gate.try_acquire(None).unwrap());
                    gate.leave(now, Some(SERVICE_TIME));
                    gate.record(Outcome::Success, SERVICE_TIME, None);
                });
            });
        }
    }
}

/// Every pod is full. One request joins the queue, one ends, and the first in the queue goes.
pub fn held(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hold and release");
    for (pods, waiting) in [(1, 0), (1, 9000), (100, 9000)] {
        let now = Instant::now();
        let gate = open(now, pods, 1);
        let mut permits: VecDeque<_> = std::iter::from_fn(|| gate.try_acquire(None)).collect();
        let mut queue: VecDeque<_> = (0..waiting).map(|_| gate.hold(now, None).unwrap()).collect();
        group.bench_function(format!("{pods} pods, behind {waiting}"), |bencher| {
            bencher.iter(|| {
                queue.push_back(gate.hold(now, None).unwrap());
                permits.pop_front();
                permits.push_back(queue.pop_front().unwrap().try_take().unwrap().unwrap());
            });
        });
    }
}
