//! One revision's queue, permits and choice of pod.
//!
//! A request that finds nobody waiting and a permit free touches only atomics. Everything else goes
//! through one lock, which keeps the queue in arrival order. Nothing here reads a clock.

mod balancer;
mod endpoint;
mod histogram;
mod meter;
mod metrics;
mod outcome;
mod queue;
mod slow_start;
#[cfg(test)]
mod tests;
mod update;
mod waking;

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

pub use balancer::{Affinity, Preference, affinity_of};
pub use endpoint::{Endpoint, Permit};
pub use histogram::{Bounds, Histogram};
pub use metrics::RequestMetrics;
pub use outcome::Outcome;
pub use queue::{PendingPermit, Refusal};
pub use update::GateUpdate;
pub use waking::Availability;

use crate::app::{Load, PodId, PodLoad, Sample};
use crate::sync::lock;
use meter::{Meter, Reading};
use queue::Queue;
use slow_start::SlowStart;
use update::EndpointState;

/// One list for all gates that have no pod.
static NO_ENDPOINTS: LazyLock<Arc<Vec<Arc<Endpoint>>>> = LazyLock::new(Arc::default);

pub struct Gate {
    /// The pods that may get requests, as far as their caps allow.
    open: ArcSwap<Vec<Arc<Endpoint>>>,
    /// The length of the queue, readable without the lock.
    waiting: AtomicU32,
    state: Mutex<State>,
    meter: Meter,
    /// Most of a gate's size, and so made only when a request ends.
    metrics: OnceLock<Box<RequestMetrics>>,
    notify: Box<dyn Fn() + Send + Sync>,
    notify_armed: AtomicBool,
}

struct State {
    queue: Queue,
    endpoint_states: HashMap<PodId, EndpointState>,
    slow_start: SlowStart,
    max_held: u32,
    /// Set while there is no pod and no point in waiting for one.
    closed: Option<Refusal>,
    /// Some pod takes requests, if it has a permit.
    serving: bool,
    /// Other replicas have part of some such pod's limit.
    limit_shared: bool,
    wake_requested_until: Option<Instant>,
    last_reading: Reading,
}

impl Gate {
    /// `notify` is called when a request is held, a pod refuses a connection or a request ends
    /// on a pod that is over its cap; then not again until [`Gate::arm_notify`].
    pub fn new(now: Instant, notify: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let meter = Meter::new(now);
        Arc::new(Self {
            open: ArcSwap::new(NO_ENDPOINTS.clone()),
            waiting: AtomicU32::new(0),
            state: Mutex::new(State {
                queue: Queue::default(),
                endpoint_states: HashMap::new(),
                slow_start: SlowStart::Asleep,
                max_held: crate::app::Hold::default().max_requests,
                closed: None,
                serving: false,
                limit_shared: false,
                wake_requested_until: None,
                last_reading: meter.read(now),
            }),
            meter,
            metrics: OnceLock::new(),
            notify: Box::new(notify),
            notify_armed: AtomicBool::new(true),
        })
    }

    /// Counts a request as demand, until the matching [`Gate::leave`].
    pub fn arrive(&self, now: Instant) {
        self.meter.arrive(now);
    }

    /// `service_time` is how long the request was at a pod, if a pod saw it through.
    pub fn leave(&self, now: Instant, service_time: Option<Duration>) {
        self.meter.leave(now, service_time);
    }

    /// A permit, if one is free and nobody is waiting for it.
    pub fn try_acquire(self: &Arc<Self>, preference: Option<Preference>) -> Option<Permit> {
        if self.has_queue() {
            return None;
        }
        let endpoint = balancer::acquire(&self.open.load(), preference)?;
        Some(Permit::new(self.clone(), endpoint))
    }

    pub fn has_queue(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Has the next event call for attention. This comes before the load is read, so that no event
    /// can fall between the two.
    pub fn arm_notify(&self) {
        self.notify_armed.store(true, SeqCst);
    }

    /// The requests that are open now.
    pub fn load(&self, now: Instant) -> Load {
        let state = self.lock();
        let pods: Vec<PodLoad> =
            state.endpoint_states.values().filter_map(EndpointState::load).collect();
        let (held, in_flight) = (state.queue.len(), pods.iter().map(|pod| pod.in_flight).sum());
        Load {
            held,
            in_flight,
            // Read last, so that a passive request which ends just now is never taken for demand.
            passive: u32::saturating_sub(held + in_flight, self.meter.open()),
            wanted: state.wake_requested_until.is_some_and(|until| now < until),
            oldest_wait: state.queue.oldest().map_or(Duration::ZERO, |oldest| now - oldest),
            idle_for: self.meter.idle_for(now),
            pods,
        }
    }

    /// How many requests are held, and how many are in flight.
    pub fn counts(&self) -> (u32, u32) {
        let state = self.lock();
        (
            state.queue.len(),
            state.endpoint_states.values().map(|state| state.endpoint.in_flight()).sum(),
        )
    }

    /// The traffic since the last sample, or since the request that ended a sleep.
    pub fn sample(&self, now: Instant) -> Sample {
        let reading = self.meter.read(now);
        reading.since(&std::mem::replace(&mut self.lock().last_reading, reading))
    }

    /// Tallies a request that has ended.
    pub fn record(&self, outcome: Outcome, duration: Duration, held: Option<Duration>) {
        self.metrics.get_or_init(Box::default).record(outcome, duration, held);
    }

    pub fn metrics(&self) -> &RequestMetrics {
        static BLANK: LazyLock<RequestMetrics> = LazyLock::new(RequestMetrics::default);
        self.metrics.get().map_or(&BLANK, |metrics| metrics)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn notify_control(&self) {
        if self.notify_armed.swap(false, SeqCst) {
            (self.notify)();
        }
    }
}
