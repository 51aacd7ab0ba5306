//! Chooses the pod for a request.

use std::sync::Arc;

use super::endpoint::Endpoint;
use crate::hash::{splitmix64, stable_hash};

/// Up to this many pods are all compared. Among more, the better of two random pods is chosen.
const FULL_SCAN_LIMIT: usize = 16;

/// The hash of the cookie, header or address that keeps a client's requests on one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affinity(pub u64);

pub fn affinity_of(value: &[u8]) -> Affinity {
    Affinity(stable_hash(value))
}

/// Which pod a request should go to, rather than the least loaded one.
#[derive(Clone, Copy, Debug)]
pub enum Preference {
    /// The request goes to the pod that this hash picks, unless that pod is full.
    Affinity(Affinity),
    /// The request goes to the pod with this [`Endpoint::serial`], and waits while that pod is
    /// full. It goes to another pod only if that one takes no new requests at all.
    Pod(u64),
    /// The request has failed at the pod with this serial, and goes to another if one has a permit.
    Avoid(u64),
}

impl From<Affinity> for Preference {
    fn from(affinity: Affinity) -> Self {
        Self::Affinity(affinity)
    }
}

/// Takes a permit on the best pod that has one. Returns `None` only if no pod has one, or if the
/// request has to wait for its own pod.
pub(super) fn acquire(
    endpoints: &[Arc<Endpoint>],
    preference: Option<Preference>,
) -> Option<Arc<Endpoint>> {
    let random = || &endpoints[fastrand::usize(..endpoints.len())];
    let mut choice = match preference {
        // This is rendezvous hashing, so when a pod comes or goes only its own clients move.
        Some(Preference::Affinity(Affinity(hash))) => {
            endpoints.iter().max_by_key(|pod| splitmix64(pod.hash ^ hash))
        }
        Some(Preference::Pod(serial)) => {
            match endpoints.iter().find(|pod| pod.serial == serial && pod.is_open()) {
                Some(endpoint) => return endpoint.try_acquire(None).then(|| endpoint.clone()),
                None => None,
            }
        }
        Some(Preference::Avoid(serial)) => {
            least_loaded(endpoints.iter().filter(|pod| pod.serial != serial))
        }
        None if endpoints.len() > FULL_SCAN_LIMIT => least_loaded([random(), random()]),
        None => None,
    };
    loop {
        if let Some(endpoint) = choice
            && endpoint.try_acquire(None)
        {
            return Some(endpoint.clone());
        }
        // The scan starts at a random pod, so that ties do not all fall to the first one.
        let (tail, head) = endpoints.split_at(fastrand::usize(..=endpoints.len().checked_sub(1)?));
        choice = Some(least_loaded(head.iter().chain(tail))?);
    }
}

fn least_loaded<'a>(
    endpoints: impl IntoIterator<Item = &'a Arc<Endpoint>>,
) -> Option<&'a Arc<Endpoint>> {
    let free =
        endpoints.into_iter().filter_map(|endpoint| Some((endpoint.load_if_free()?, endpoint)));
    free.min_by_key(|(load, _)| *load).map(|(_, endpoint)| endpoint)
}
