//! The event loop.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wakegate::app::{PodId, PodState, Removal, ScaleChange};
use wakegate::gate::{Gate, PendingPermit, Permit};
use wakegate::revision::{ScaleError, WriteResult};

use super::cluster::Cluster;
use super::{Outcome, Request, Revision, Rules, Scenario, Step};

const SECOND: Duration = Duration::from_secs(1);
const API_CALL: Duration = Duration::from_millis(10);
/// Between marking victims and lowering the scale.
const PAUSE: Duration = SECOND;
/// A run that is not asleep by then ends this long after its last arrival.
const TAIL: Duration = Duration::from_secs(600);

enum Event {
    Arrive(Request),
    Finish(PodId, u64),
    Write(ScaleChange),
    Reconcile,
    Ready(PodId),
    Confirm(PodId),
}

struct Job {
    request: Request,
    released: Duration,
    _permit: Permit,
}

/// An app that dies the moment its pod is deleted.
#[derive(Default)]
struct App {
    running: BTreeMap<u64, Job>,
    waiting: VecDeque<Job>,
}

struct World<'a, R> {
    scenario: &'a Scenario,
    outcome: &'a mut Outcome,
    rng: fastrand::Rng,
    origin: Instant,
    time: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
    cluster: Cluster,
    apps: BTreeMap<PodId, App>,
    gate: Arc<Gate>,
    held: VecDeque<(Request, PendingPermit)>,
    rules: R,
    /// Set when the rules are to run.
    notify: Arc<AtomicBool>,
    timer: Option<Duration>,
    last_write: Option<WriteResult>,
}

/// Plays `scenario`, adds to `outcome`, and shows `watch` every step.
pub fn run<R: Rules>(
    scenario: &Scenario,
    seed: u64,
    outcome: &mut Outcome,
    mut watch: impl FnMut(Duration, &Revision<'_>, &Step),
) {
    // The gate breaks ties with the thread's generator.
    fastrand::seed(seed);
    let (origin, notify) = (Instant::now(), Arc::new(AtomicBool::new(true)));
    let flag = notify.clone();
    let mut world = World {
        scenario,
        outcome,
        rng: fastrand::Rng::with_seed(seed),
        origin,
        time: Duration::ZERO,
        events: BTreeMap::new(),
        serial: 0,
        cluster: Cluster::new(&scenario.platform),
        apps: BTreeMap::new(),
        gate: Gate::new(origin, move || flag.store(true, Relaxed)),
        held: VecDeque::new(),
        rules: R::new(origin),
        notify,
        timer: None,
        last_write: None,
    };
    for request in &scenario.requests {
        world.after(request.at, Event::Arrive(*request));
    }
    let end = scenario.requests.iter().map(|request| request.at).max().unwrap_or_default() + TAIL;
    loop {
        if world.notify.swap(false, Relaxed) {
            world.step(&mut watch);
        }
        world.release();
        if !world.notify.load(Relaxed) && !world.advance(end) {
            break;
        }
    }
}

impl<R: Rules> World<'_, R> {
    fn now(&self) -> Instant {
        self.origin + self.time
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((self.time + delay, self.serial), event);
    }

    /// Jumps to the next event or timer, if there is one before `end`.
    fn advance(&mut self, end: Duration) -> bool {
        let event = self.events.first_key_value().map(|((at, _), _)| *at);
        let Some(next) = event.into_iter().chain(self.timer).min().filter(|at| *at < end) else {
            return false;
        };
        let counted = next.saturating_sub(self.time.max(self.scenario.counted_from));
        self.outcome.pod_seconds += counted.as_secs_f64() * self.apps.len() as f64;
        self.time = next;
        if self.timer == Some(next) {
            self.notify.store(true, Relaxed);
        } else if let Some((_, event)) = self.events.pop_first() {
            self.handle(event);
        }
        true
    }

    fn step(&mut self, watch: &mut impl FnMut(Duration, &Revision<'_>, &Step)) {
        let (now, workload) = (self.now(), &self.cluster.workload);
        let revision = Revision { gate: &self.gate, scaling: &self.scenario.scaling, workload };
        let step = self.rules.step(now, &revision, self.last_write.take());
        watch(self.time, &revision, &step);
        self.timer = step.next.map(|at| at.max(now) - self.origin);
        if let Some(write) = step.write {
            let marks =
                workload.removal == Removal::ByCost && write.to > 0 && !write.victims.is_empty();
            self.after(if marks { PAUSE + API_CALL } else { API_CALL }, Event::Write(write));
        }
    }

    fn handle(&mut self, event: Event) {
        if !matches!(event, Event::Arrive(_) | Event::Finish(..)) {
            self.notify.store(true, Relaxed);
        }
        match event {
            Event::Arrive(request) => self.arrive(request),
            Event::Finish(pod, serial) => self.finish(&pod, serial),
            Event::Write(write) => self.write(write),
            Event::Reconcile => self.reconcile(),
            Event::Ready(id) => {
                if let Some(pod) = self.cluster.pod(&id) {
                    pod.state = PodState::Ready;
                    self.after(self.scenario.platform.confirmation, Event::Confirm(id));
                }
            }
            Event::Confirm(id) => {
                if let Some(pod) = self.cluster.pod(&id) {
                    pod.confirmed = true;
                }
            }
        }
    }

    fn counts(&self, request: Request) -> u32 {
        (request.at >= self.scenario.counted_from).into()
    }

    fn arrive(&mut self, request: Request) {
        self.outcome.requests += self.counts(request);
        self.gate.arrive(self.now());
        if let Some(permit) = self.gate.try_acquire(None) {
            self.deliver(request, permit);
        } else if let Ok(pending) = self.gate.hold(self.now(), None) {
            self.held.push_back((request, pending));
        } else {
            self.gate.leave(self.now(), None);
        }
    }

    fn release(&mut self) {
        while let Some((request, pending)) = self.held.front_mut()
            && let (request, Some(Ok(permit))) = (*request, pending.try_take())
        {
            self.held.pop_front();
            self.deliver(request, permit);
        }
    }

    fn deliver(&mut self, request: Request, permit: Permit) {
        let pod = permit.endpoint().id.clone();
        let job = Job { request, released: self.time, _permit: permit };
        match self.apps.get_mut(&pod) {
            Some(app) => app.waiting.push_back(job),
            None => self.cut(&job),
        }
        self.work(&pod);
    }

    /// Gives a waiting request to a free worker.
    fn work(&mut self, pod: &PodId) {
        let workers = self.scenario.platform.workers;
        let Some(app) = self.apps.get_mut(pod).filter(|app| app.running.len() < workers) else {
            return;
        };
        let Some(job) = app.waiting.pop_front() else { return };
        let (request, serial) = (job.request, self.serial);
        app.running.insert(serial, job);
        self.outcome.waited += (self.time - request.at) * self.counts(request);
        self.after(request.work, Event::Finish(pod.clone(), serial));
    }

    fn finish(&mut self, pod: &PodId, serial: u64) {
        if let Some(job) = self.apps.get_mut(pod).and_then(|app| app.running.remove(&serial)) {
            self.outcome.served += self.counts(job.request);
            self.gate.leave(self.now(), Some(self.time - job.released));
            self.work(pod);
        }
    }

    fn cut(&mut self, job: &Job) {
        self.outcome.broken += self.counts(job.request);
        self.gate.leave(self.now(), None);
    }

    fn write(&mut self, write: ScaleChange) {
        let platform = &self.scenario.platform;
        let fails = self.rng.f64() < platform.failing_writes;
        let (result, lands) = match fails.then(|| self.rng.u8(..4)) {
            None => (Ok(()), true),
            Some(0) => (Err(ScaleError::Conflict), false),
            Some(1) => (Err(ScaleError::Refused(String::new())), false),
            Some(kind) => (Err(ScaleError::Unanswered(String::new())), kind == 2),
        };
        if lands {
            self.cluster.workload.scale = Some(write.to);
            if write.to < write.from {
                self.cluster.marked = write.victims;
            }
            let lag = platform.controller_lag.mul_f64(self.rng.f64());
            self.after(lag, Event::Reconcile);
        }
        self.last_write = Some(result);
    }

    fn reconcile(&mut self) {
        let (created, deleted) = self.cluster.reconcile();
        for pod in created {
            self.apps.insert(pod.clone(), App::default());
            let start = self.scenario.platform.start.mul_f64(0.9 + self.rng.f64() / 5.0);
            self.after(start, Event::Ready(pod));
        }
        for pod in deleted {
            let app = self.apps.remove(&pod).unwrap_or_default();
            for job in app.running.into_values().chain(app.waiting) {
                self.cut(&job);
            }
        }
    }
}
