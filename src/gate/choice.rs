//! Which pod gets a request.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::Seat;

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
    /// The pod with this [`Seat::serial`]. The request waits while that pod is full, and goes to
    /// another only if it gets no new requests at all.
    Pod(u64),
}

impl From<Affinity> for Preference {
    fn from(affinity: Affinity) -> Self {
        Self::Affinity(affinity)
    }
}

/// Takes a slot on the best pod that has one. Gives `None` only if none has, or if the request has
/// to wait for its own pod.
pub(super) fn take(seats: &[Arc<Seat>], preference: Option<Preference>) -> Option<Arc<Seat>> {
    let mut choice = match preference {
        Some(Preference::Affinity(affinity)) => favourite(seats, affinity),
        Some(Preference::Pod(serial)) => {
            match seats.iter().find(|seat| seat.serial == serial && seat.is_open()) {
                Some(seat) => return seat.take(None).then(|| seat.clone()),
                None => None,
            }
        }
        None if seats.len() > FEW => least_loaded([any(seats), any(seats)]),
        None => None,
    };
    loop {
        match choice {
            Some(seat) if seat.take(None) => return Some(seat.clone()),
            // A random start, so that ties do not all fall to one pod.
            _ => {
                let (tail, head) = seats.split_at(fastrand::usize(..=seats.len().checked_sub(1)?));
                choice = Some(least_loaded(head.iter().chain(tail))?);
            }
        }
    }
}

fn any(seats: &[Arc<Seat>]) -> &Arc<Seat> {
    &seats[fastrand::usize(..seats.len())]
}

fn least_loaded<'a>(seats: impl IntoIterator<Item = &'a Arc<Seat>>) -> Option<&'a Arc<Seat>> {
    let free = seats.into_iter().filter_map(|seat| Some((seat.load_if_free()?, seat)));
    free.min_by_key(|(load, _)| *load).map(|(_, seat)| seat)
}

/// Rendezvous hashing: when a pod comes or goes, only its own clients move.
fn favourite(seats: &[Arc<Seat>], affinity: Affinity) -> Option<&Arc<Seat>> {
    seats.iter().max_by_key(|seat| fastrand::Rng::with_seed(seat.hash.0 ^ affinity.0).u64(..))
}
