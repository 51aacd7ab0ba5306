//! The count of requests open to one pod, and the guard that stands for one of them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use arc_swap::{ArcSwap, Guard};

use super::update::EndpointState;
use super::{Affinity, Gate, affinity_of};
use crate::app::{Address, Pod, PodId};

/// A pod as the gate sees it. It lasts as long as the pod does, through any change of readiness.
#[derive(Debug)]
pub struct Endpoint {
    /// The cap in the high half and the count in the low half. In one word, no request can slip in
    /// after the cap has been lowered.
    word: AtomicU64,
    address: ArcSwap<Address>,
    pub id: PodId,
    pub name: Arc<str>,
    /// Unique in this process, and cheaper to look up than `id`.
    pub serial: u64,
    /// The same on every replica.
    pub(super) hash: Affinity,
}

fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl Endpoint {
    pub(super) fn new(pod: &Pod, address: &Address) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            word: AtomicU64::new(0),
            address: ArcSwap::from_pointee(address.clone()),
            id: pod.id.clone(),
            name: pod.name.clone(),
            serial: SERIALS.fetch_add(1, Relaxed),
            hash: affinity_of(pod.id.0.as_bytes()),
        })
    }

    pub fn address(&self) -> Guard<Arc<Address>> {
        self.address.load()
    }

    pub(super) fn set_address(&self, address: &Address) {
        if **self.address.load() != *address {
            self.address.store(Arc::new(address.clone()));
        }
    }

    pub fn in_flight(&self) -> u32 {
        split(self.word.load(SeqCst)).1
    }

    /// Whether the pod gets new requests, though it may be full for now.
    pub fn is_open(&self) -> bool {
        split(self.word.load(SeqCst)).0 > 0
    }

    /// The count, unless the pod is full.
    pub(super) fn load_if_free(&self) -> Option<u32> {
        let (cap, count) = split(self.word.load(SeqCst));
        (count < cap).then_some(count)
    }

    pub(super) fn set_cap(&self, cap: u32) {
        let with_cap = |word| Some(u64::from(cap) << 32 | u64::from(split(word).1));
        let _always_set = self.word.fetch_update(SeqCst, SeqCst, with_cap);
    }

    /// Counts one more request if that stays within the cap, or within `limit` where given.
    pub(super) fn take(&self, limit: Option<u32>) -> bool {
        let one_more = |word| {
            let (cap, count) = split(word);
            (count < limit.unwrap_or(cap)).then_some(word + 1)
        };
        self.word.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }
}

/// One request's claim on a pod. Dropping it lets the next request in.
pub struct Permit {
    gate: Arc<Gate>,
    endpoint: Arc<Endpoint>,
}

impl Permit {
    /// `endpoint` must have been taken.
    pub(super) fn new(gate: Arc<Gate>, endpoint: Arc<Endpoint>) -> Self {
        Self { gate, endpoint }
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.endpoint
    }

    /// Whether a request is waiting that the hard limit keeps from this pod.
    pub fn is_contended(&self) -> bool {
        self.gate.has_queue()
            && self
                .gate
                .lock()
                .endpoint_states
                .get(&self.endpoint.id)
                .is_some_and(EndpointState::is_full)
    }

    /// Keeps the pod, which has refused a connection, out until it is found ready again.
    pub fn exclude_pod(&self) {
        self.gate.exclude(&self.endpoint.id);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (cap, count) = split(self.endpoint.word.fetch_sub(1, SeqCst) - 1);
        // Only after the cap was lowered: a draining pod is emptier, or a cut share has come free.
        if count >= cap {
            self.gate.notify_control();
        }
        if self.gate.has_queue() {
            self.gate.dispatch(&mut self.gate.lock());
        }
    }
}
