//! Tracks which pods may get requests, and how many each may get.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::endpoint::Endpoint;
use super::update::GateUpdate;
use crate::app::{PodId, PodLoad, PodState};

/// Every pod that the last update listed, or that still has a request in flight.
#[derive(Default)]
pub(super) struct EndpointSet(pub HashMap<PodId, EndpointState>);

pub(super) struct EndpointState {
    pub endpoint: Arc<Endpoint>,
    listed: bool,
    /// This is the hard limit, or `None` while the pod gets no new requests.
    limit: Option<u32>,
    /// The pod refused a connection. It is excluded until its count of `admissions` changes.
    refused: bool,
    admissions: u32,
}

impl EndpointSet {
    /// Applies an update, and returns the endpoints that may get requests.
    pub fn sync(&mut self, update: &GateUpdate<'_>) -> Vec<Arc<Endpoint>> {
        let draining: HashSet<_> = update.draining.iter().collect();
        let shares: HashMap<_, _> = update.shares.iter().map(|(id, share)| (id, *share)).collect();
        for state in self.0.values_mut() {
            (state.listed, state.limit) = (false, None);
        }
        let mut open = Vec::new();
        for pod in update.pods {
            let Some(address) = &pod.address else { continue };
            let state = self.0.entry(pod.id.clone()).or_insert_with(|| EndpointState {
                endpoint: Endpoint::new(pod, address),
                listed: true,
                limit: None,
                refused: false,
                admissions: pod.admissions,
            });
            state.listed = true;
            state.endpoint.set_address(address);
            state.refused &= state.admissions == pod.admissions;
            state.admissions = pod.admissions;
            if pod.state == PodState::Ready && !state.refused && !draining.contains(&pod.id) {
                state.limit = Some(match update.scaling.concurrency_limit {
                    0 => u32::MAX,
                    limit => shares.get(&pod.id).map_or(0, |share| limit.min(*share)),
                });
                open.push(state.endpoint.clone());
            }
        }
        open
    }

    /// Caps each pod at its hard limit or at `most`, and forgets pods that are gone and empty.
    pub fn set_caps(&mut self, most: u32) {
        self.0.retain(|_, state| {
            state.endpoint.set_cap(state.limit.map_or(0, |limit| limit.min(most)));
            state.listed || state.endpoint.in_flight() > 0
        });
    }

    pub fn exclude(&mut self, pod: &PodId) {
        if let Some(state) = self.0.get_mut(pod).filter(|state| state.listed) {
            (state.refused, state.limit) = (true, None);
            state.endpoint.set_cap(0);
        }
    }

    /// Takes a permit on the least loaded pod that is below its hard limit, whatever its cap is.
    pub fn acquire_uncapped(&self) -> Option<Arc<Endpoint>> {
        let mut open: Vec<_> = self.0.values().filter(|state| state.limit.is_some()).collect();
        open.sort_by_cached_key(|state| state.endpoint.in_flight());
        let state = open.into_iter().find(|state| state.endpoint.try_acquire(state.limit))?;
        Some(state.endpoint.clone())
    }

    pub fn has_limit_below(&self, whole: u32) -> bool {
        self.0.values().any(|state| state.limit.is_some_and(|limit| limit < whole))
    }

    pub fn is_full(&self, pod: &PodId) -> bool {
        let Some(state) = self.0.get(pod) else { return false };
        state.limit.is_some_and(|limit| state.endpoint.in_flight() >= limit)
    }

    pub fn loads(&self) -> impl Iterator<Item = PodLoad> {
        self.0.iter().filter_map(|(id, state)| {
            let (in_flight, refused) = (state.endpoint.in_flight(), state.refused);
            (state.listed || in_flight > 0).then(|| PodLoad { id: id.clone(), in_flight, refused })
        })
    }
}
