//! Which pods may get requests, and how many each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::{Endpoint, Gate, NO_ENDPOINTS, Refusal, State};
use crate::app::{Hold, Pod, PodId, PodLoad, PodState, Scaling};

/// All that the control plane tells a gate.
pub struct GateUpdate<'a> {
    pub pods: &'a [Pod],
    pub desired: u32,
    /// Pods that get nothing new.
    pub draining: &'a [PodId],
    /// This replica's part of `concurrency_limit` on each pod; none on a pod that is left out.
    /// `None` gives it the whole limit.
    pub shares: Option<&'a [(PodId, u32)]>,
    pub scaling: &'a Scaling,
    pub hold: &'a Hold,
    /// While no pod is ready, requests get this answer rather than wait.
    pub closed: Option<Refusal>,
}

/// What the gate remembers of a pod.
pub(super) struct EndpointState {
    pub endpoint: Arc<Endpoint>,
    listed: bool,
    /// The hard limit, or `None` while the pod gets nothing new.
    limit: Option<u32>,
    admissions: u32,
    refused: bool,
}

impl EndpointState {
    pub fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.endpoint.in_flight() >= limit)
    }

    pub fn load(&self) -> Option<PodLoad> {
        let in_flight = self.endpoint.in_flight();
        let load = || PodLoad { id: self.endpoint.id.clone(), in_flight, refused: self.refused };
        (self.listed || in_flight > 0).then(load)
    }
}

impl Gate {
    /// Applies `supply` and releases what it can. Once this returns, the count of a pod that gets
    /// nothing new can only fall. Call it again by the time it gives.
    pub fn update(&self, now: Instant, update: &GateUpdate<'_>) -> Option<Instant> {
        let state = &mut *self.lock();
        let open = state.sync_endpoints(update);
        let pace = state.slow_start.advance(now, open.len() as u32, update);
        state.endpoint_states.retain(|_, state| {
            state.endpoint.set_cap(state.limit.map_or(0, |limit| limit.min(pace.cap)));
            state.listed || state.endpoint.in_flight() > 0
        });
        state.max_held = update.hold.max_requests;
        state.closed = update.closed.filter(|_| open.is_empty());
        state.set_serving(!open.is_empty() && pace.cap > 0);
        self.open.store(if open.is_empty() { NO_ENDPOINTS.clone() } else { Arc::new(open) });
        self.dispatch(state);
        pace.until
    }

    /// Refuses whatever is held or yet arrives, for a revision that is gone.
    pub fn close(&self) {
        let state = &mut *self.lock();
        state.closed = Some(Refusal::Removed);
        state.set_serving(false);
        self.open.store(NO_ENDPOINTS.clone());
        self.dispatch(state);
    }

    /// Gives `heir` the endpoints of `pods`, for a workload that passes to another revision. The
    /// requests that are open on them count there from now on, towards the hard limit and a drain.
    /// Their ends are not announced to `heir`, which notices them at its next update.
    pub fn transfer_endpoints(&self, pods: &[Pod], heir: &Self) {
        for pod in pods {
            let Some(state) = self.lock().endpoint_states.remove(&pod.id) else { continue };
            state.endpoint.set_cap(0);
            heir.lock().endpoint_states.insert(pod.id.clone(), state);
        }
    }

    pub(super) fn exclude(&self, pod: &PodId) {
        if let Some(state) = self.lock().endpoint_states.get_mut(pod).filter(|state| state.listed) {
            state.refused = true;
            state.limit = None;
            state.endpoint.set_cap(0);
        }
        self.notify_control();
    }
}

impl State {
    /// Brings the places up to date, and gives the endpoints that may get requests.
    fn sync_endpoints(&mut self, update: &GateUpdate<'_>) -> Vec<Arc<Endpoint>> {
        let draining: HashSet<&PodId> = update.draining.iter().collect();
        let shares: Option<HashMap<&PodId, u32>> =
            update.shares.map(|shares| shares.iter().map(|(id, share)| (id, *share)).collect());
        let limit_of = |id| match (update.scaling.concurrency_limit, &shares) {
            (0, _) => u32::MAX,
            (limit, None) => limit,
            (limit, Some(shares)) => shares.get(id).map_or(0, |share| limit.min(*share)),
        };

        for state in self.endpoint_states.values_mut() {
            (state.listed, state.limit) = (false, None);
        }
        let mut open = Vec::new();
        self.limit_shared = false;
        for pod in update.pods {
            let Some(address) = &pod.address else { continue };
            let state =
                self.endpoint_states.entry(pod.id.clone()).or_insert_with(|| EndpointState {
                    endpoint: Endpoint::new(pod, address),
                    listed: true,
                    limit: None,
                    admissions: pod.admissions,
                    refused: false,
                });
            state.listed = true;
            state.endpoint.set_address(address);
            state.refused &= state.admissions == pod.admissions;
            state.admissions = pod.admissions;
            if pod.state == PodState::Ready && !state.refused && !draining.contains(&pod.id) {
                let limit = limit_of(&pod.id);
                state.limit = Some(limit);
                self.limit_shared |= limit < update.scaling.concurrency_limit;
                open.push(state.endpoint.clone());
            }
        }
        open
    }

    /// Takes a permit on the least loaded pod that is below its hard limit.
    pub(super) fn take_unpaced(&self) -> Option<Arc<Endpoint>> {
        let mut open: Vec<&EndpointState> =
            self.endpoint_states.values().filter(|p| p.limit.is_some()).collect();
        open.sort_by_cached_key(|state| state.endpoint.in_flight());
        open.into_iter()
            .find(|state| state.endpoint.take(state.limit))
            .map(|state| state.endpoint.clone())
    }
}
