//! Which pod gets a request.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::Endpoint;

/// Up to this many pods are all compared; among more, the better of two will do.
const FEW: usize = 16;

/// The hash of whatever keeps a client's requests together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affinity(pub u64);

/// The same on every replica, since the hasher has a fixed key.
pub fn affinity_of(value: &[u8]) -> Affinity {
    let mut hasher = DefaultHasher::new();
    hasher.write(value);
    Affinity(hasher.finish())
}

/// Which pod a request should go to, rather than the least loaded one.
#[derive(Clone, Copy, Debug)]
pub enum Preference {
    /// The pod that this hash picks, unless that pod is full.
    Affinity(Affinity),
    /// The pod with this [`Endpoint::serial`]. The request waits while that pod is full, and goes to
    /// another only if it gets no new requests at all.
    Pod(u64),
}

impl From<Affinity> for Preference {
    fn from(affinity: Affinity) -> Self {
        Self::Affinity(affinity)
    }
}

/// Takes a permit on the best pod that has one. Gives `None` only if none has, or if the request has
/// to wait for its own pod.
pub(super) fn acquire(
    endpoints: &[Arc<Endpoint>],
    preference: Option<Preference>,
) -> Option<Arc<Endpoint>> {
    let mut choice = match preference {
        Some(Preference::Affinity(affinity)) => favourite(endpoints, affinity),
        Some(Preference::Pod(serial)) => {
            match endpoints.iter().find(|endpoint| endpoint.serial == serial && endpoint.is_open())
            {
                Some(endpoint) => return endpoint.take(None).then(|| endpoint.clone()),
                None => None,
            }
        }
        None if endpoints.len() > FEW => least_loaded([any(endpoints), any(endpoints)]),
        None => None,
    };
    loop {
        match choice {
            Some(endpoint) if endpoint.take(None) => return Some(endpoint.clone()),
            // A random start, so that ties do not all fall to one pod.
            _ => {
                let (tail, head) =
                    endpoints.split_at(fastrand::usize(..=endpoints.len().checked_sub(1)?));
                choice = Some(least_loaded(head.iter().chain(tail))?);
            }
        }
    }
}

fn any(endpoints: &[Arc<Endpoint>]) -> &Arc<Endpoint> {
    &endpoints[fastrand::usize(..endpoints.len())]
}

fn least_loaded<'a>(
    endpoints: impl IntoIterator<Item = &'a Arc<Endpoint>>,
) -> Option<&'a Arc<Endpoint>> {
    let free =
        endpoints.into_iter().filter_map(|endpoint| Some((endpoint.load_if_free()?, endpoint)));
    free.min_by_key(|(load, _)| *load).map(|(_, endpoint)| endpoint)
}

/// Rendezvous hashing: when a pod comes or goes, only its own clients move.
fn favourite(endpoints: &[Arc<Endpoint>], affinity: Affinity) -> Option<&Arc<Endpoint>> {
    endpoints
        .iter()
        .max_by_key(|endpoint| fastrand::Rng::with_seed(endpoint.hash.0 ^ affinity.0).u64(..))
}
