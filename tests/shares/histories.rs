//! Random requests and random faults. In every history no pod gets more than its limit, no pod is
//! removed under a request, and every request is served although another client never lets up.

use std::panic::{AssertUnwindSafe, catch_unwind};

use wakegate::app::{ScalingSpec, Span};

use crate::world::{World, ms};

/// How a history is drawn, in milliseconds.
#[derive(Clone, Copy)]
struct Weather {
    length: u64,
    longest_fault: u64,
    faults: usize,
    requests: usize,
}

/// Many races in little time.
const SQUALL: Weather = Weather { length: 500, longest_fault: 200, faults: 4, requests: 10 };
/// Long enough for Leases to run out and members to be written off.
const WINTER: Weather = Weather { length: 40_000, longest_fault: 55_000, faults: 4, requests: 24 };

fn any_node(world: &mut World, fits: impl Fn(&World, usize) -> bool) -> Option<usize> {
    let nodes: Vec<_> = world.living().filter(|node| fits(world, *node)).collect();
    world.rng.choice(nodes)
}

fn send(world: &mut World, takes: u64, loops: bool) {
    let in_service = |world: &World, node: usize| {
        let node = &world.nodes[node];
        node.in_service.is_some_and(|from| world.now >= from) && !node.replica.is_stopping()
    };
    if let Some(node) = any_node(world, in_service) {
        world.request(node, ms(takes), loops);
    }
}

fn strike(world: &mut World, weather: Weather) {
    let Some(node) = any_node(world, |_, _| true) else { return };
    let span = world.span(0..=weather.longest_fault);
    match world.rng.u8(..9) {
        0 => world.cut(node),
        1 => world.delay(node, span.min(ms(4000))),
        2 => world.isolate(node, span),
        3 => world.freeze(node, span),
        4 => world.restart(node, span.min(ms(3000))),
        5 => world.replace(node),
        6 => world.api_down_until = world.api_down_until.max(world.now + span),
        // At any moment, whatever the Lease says: the limit must not rest on it.
        _ => world.act(node, move |world| {
            if world.is_api_up() {
                world.elect(node);
            }
        }),
    }
}

fn live_through(seed: u64, weather: Weather) -> World {
    let mut rng = fastrand::Rng::with_seed(!seed);
    let scaling = ScalingSpec {
        concurrency_limit: rng.choice([0, 1, 1, 1, 2, 5]),
        max_scale: Some(rng.u32(1..=3)),
        window: Some(Span::secs(1)),
        scale_to_zero_after: Some(Span(ms(rng.u64(1..weather.length / 5)))),
        ..ScalingSpec::default()
    };
    let mut world = World::new(seed, rng.usize(2..=4), scaling.with_defaults());
    world.latency = 100..=rng.choice([500, 5000, 20_000]).unwrap();
    world.run(ms(300));
    for _ in 0..weather.requests {
        let (when, takes) =
            (world.span(0..=weather.length), rng.u64(1..=weather.length.min(8000) / 6));
        world.after(when, move |world| send(world, takes, false));
    }
    for _ in 0..weather.faults {
        let when = world.span(0..=weather.length);
        world.after(when, move |world| strike(world, weather));
    }
    if rng.bool() {
        // Enough to keep every permit of a small limit busy, and to have more waiting.
        let (when, takes) = (world.span(0..=weather.length), (weather.length / 8).min(1500));
        world.after(when, move |world| (0..3).for_each(|_| send(world, takes, true)));
    }
    world.run(ms(weather.length));

    let all_served = |world: &World| {
        let is_clear = |node: usize| {
            let node = &world.nodes[node];
            node.frozen.is_none() && node.held.iter().all(|(request, _)| request.loops)
        };
        world.living().all(is_clear)
    };
    let patience = ms(weather.longest_fault + 60_000);
    assert!(world.run_until(patience, all_served), "a request was left waiting");
    world.nodes.iter_mut().for_each(|node| node.looping = false);
    let at_rest = |world: &World| {
        world.workload.scale == 0 && world.living().all(|node| world.nodes[node].held.is_empty())
    };
    assert!(world.run_until(patience, at_rest), "it never went to sleep");
    world.run(ms(50));
    world
}

/// Lives through every `lane`th history, and gives the sums of `count`.
fn explore(weather: Weather, histories: u64, lane: u64, count: fn(&World) -> usize) -> usize {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = (0..histories * number("WAKEGATE_HISTORIES").unwrap_or(1)).map(|n| n * 2 + lane);
    let seeds: Vec<_> = number("WAKEGATE_SEED").map_or_else(|| all.collect(), |seed| vec![seed]);
    let live = |seed| match catch_unwind(AssertUnwindSafe(|| live_through(seed, weather))) {
        Ok(world) => count(&world),
        Err(_) => panic!("in the history WAKEGATE_SEED={seed}"),
    };
    seeds.into_iter().map(live).sum()
}

#[test]
fn short_faults_break_no_request() {
    assert!(explore(SQUALL, 1000, 0, |world| world.workload.removed) > 1000);
}

#[test]
fn short_faults_lose_no_request() {
    assert!(explore(SQUALL, 1000, 1, |world| world.served.len()) > 8000);
}

#[test]
fn long_faults_end_in_write_offs_that_break_no_limit() {
    assert!(explore(WINTER, 50, 0, |world| world.write_offs) > 5);
}
