//! Held requests, in order of arrival.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Endpoint, Gate, Permit, Preference, State, balancer};

/// Why a request may not wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    QueueFull,
    FailedStart,
    /// The revision is gone, or its pods are no longer its own.
    Removed,
    /// No pod is ready, and the request may not wake one.
    Asleep,
    /// This replica is about to exit.
    Stopping,
}

/// The time of arrival, and a number to tell equal times apart.
type Key = (Instant, u64);
type Grant = Result<Arc<Endpoint>, Refusal>;

struct Waiter {
    preference: Option<Preference>,
    passive: bool,
    grant: oneshot::Sender<Grant>,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Key, Waiter>,
    issued: u64,
}

impl Queue {
    pub fn len(&self) -> u32 {
        self.waiters.len() as u32
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.waiters.first_key_value().map(|((arrived, _), _)| *arrived)
    }

    pub fn refuse_passive(&mut self, refusal: Refusal) {
        for (_, waiter) in self.waiters.extract_if(.., |_, waiter| waiter.passive) {
            let _still_listening = waiter.grant.send(Err(refusal));
        }
    }
}

impl Gate {
    /// Queues a request behind those that arrived before it.
    pub fn hold(
        self: &Arc<Self>,
        arrived: Instant,
        preference: Option<Preference>,
    ) -> Result<PendingPermit, Refusal> {
        let mut state = self.lock();
        if state.queue.len() >= state.max_held {
            return Err(state.closed.unwrap_or(Refusal::QueueFull));
        }
        // Nobody samples a sleeping revision, and its sleep must not dilute the first sample.
        if state.slow_start.is_asleep() && arrived - state.last_reading.at > Duration::from_secs(2)
        {
            state.last_reading.at = arrived;
        }
        Ok(self.enqueue(&mut state, arrived, preference, false))
    }

    /// Puts a request that its pod never got back in its place, even in a full queue. Its old permit
    /// is freed only then, so that a later request cannot take its turn.
    pub fn hold_again(
        self: &Arc<Self>,
        permit: Permit,
        arrived: Instant,
        preference: Option<Preference>,
    ) -> PendingPermit {
        let pending = self.enqueue(&mut self.lock(), arrived, preference, false);
        drop(permit);
        pending
    }

    /// Refuses whatever waits, or would, until the next update. Gives how many were waiting.
    pub fn stop_holding(&self) -> u32 {
        let mut state = self.lock();
        let held = state.queue.len();
        state.closed = Some(Refusal::Stopping);
        self.dispatch(&mut state);
        held
    }

    pub(super) fn enqueue(
        self: &Arc<Self>,
        state: &mut State,
        arrived: Instant,
        preference: Option<Preference>,
        passive: bool,
    ) -> PendingPermit {
        let (grant, receiver) = oneshot::channel();
        state.queue.issued += 1;
        let key = (arrived, state.queue.issued);
        state.queue.waiters.insert(key, Waiter { preference, passive, grant });
        // A permit freed before this store is found by the release below; one freed after it sees
        // the queue and releases by itself.
        self.waiting.store(state.queue.len(), SeqCst);
        self.dispatch(state);
        if state.queue.waiters.contains_key(&key) || state.closed.is_some() {
            self.notify_control();
        }
        PendingPermit { gate: self.clone(), key, grant: Some(receiver) }
    }

    /// Answers waiters from the front for as long as there is an answer to give. One that waits
    /// for a particular pod keeps its place, but does not keep those behind it from other pods.
    pub(super) fn dispatch(&self, state: &mut State) {
        let endpoints = self.open.load();
        let has_free_permit = || endpoints.iter().any(|endpoint| endpoint.load_if_free().is_some());
        let mut after = Unbounded;
        while let Some((&key, waiter)) = state.queue.waiters.range((after, Unbounded)).next() {
            let needs_one_pod = matches!(waiter.preference, Some(Preference::Pod(_)));
            let grant = match (balancer::acquire(&endpoints, waiter.preference), state.closed) {
                (Some(endpoint), _) => Ok(endpoint),
                (None, Some(refusal)) => Err(refusal),
                (None, None) if needs_one_pod && has_free_permit() => {
                    after = Excluded(key);
                    continue;
                }
                (None, None) => break,
            };
            // A ticket leaves the queue before it drops its receiver, so this cannot fail.
            let _ = state.queue.waiters.remove(&key).map(|waiter| waiter.grant.send(grant));
        }
        self.waiting.store(state.queue.len(), SeqCst);
    }
}

/// A place in the queue, and the future of its permit. Dropping it gives up the place.
pub struct PendingPermit {
    gate: Arc<Gate>,
    key: Key,
    /// `None` once the verdict has been taken.
    grant: Option<oneshot::Receiver<Grant>>,
}

impl PendingPermit {
    /// The verdict, if it is in.
    pub fn try_take(&mut self) -> Option<Result<Permit, Refusal>> {
        let grant = self.grant.as_mut()?.try_recv().ok()?;
        Some(self.accept(grant))
    }

    /// For a request that is out of time: a permit on any ready pod, within the hard limit but
    /// regardless of the waits that pace a wake.
    pub fn acquire_at_deadline(&mut self) -> Option<Permit> {
        if let Some(grant) = self.withdraw() {
            return grant.ok();
        }
        let endpoint = self.gate.lock().take_unpaced()?;
        Some(Permit::new(self.gate.clone(), endpoint))
    }

    fn accept(&mut self, grant: Grant) -> Result<Permit, Refusal> {
        self.grant = None;
        grant.map(|endpoint| Permit::new(self.gate.clone(), endpoint))
    }

    /// Leaves the queue, with the verdict if one came first.
    fn withdraw(&mut self) -> Option<Result<Permit, Refusal>> {
        self.grant.as_ref()?;
        let mut state = self.gate.lock();
        state.queue.waiters.remove(&self.key);
        self.gate.waiting.store(state.queue.len(), SeqCst);
        drop(state);
        self.try_take()
    }
}

impl Future for PendingPermit {
    type Output = Result<Permit, Refusal>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(grant) = &mut self.grant else { return Poll::Pending };
        Pin::new(grant).poll(cx).map(|sent| self.accept(sent.unwrap_or(Err(Refusal::Removed))))
    }
}

impl Drop for PendingPermit {
    fn drop(&mut self) {
        self.withdraw();
    }
}
