//! A connection to a pod that is kept for one client, outside the shared pool.

use std::rc::Rc;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::body::OutgoingBody;
use super::endpoint_pool::{Connection, EndpointPool};

/// The connection closes once this is dropped and its request, if it has one, has ended.
///
/// A request holds the lock until the connection is free again, so the client's next request waits
/// for an upload that has outlived its response. It is an `Arc` because an owned guard needs one.
pub struct Pinned<B>(Arc<Mutex<State<B>>>);

/// The right to use the connection, and to put it back.
pub(super) type Guard<B> = OwnedMutexGuard<State<B>>;

pub(super) struct State<B> {
    endpoint: Rc<EndpointPool<B>>,
    /// This has the time of its last use, and is `None` while it is in use or once it is lost.
    pub idle: Option<(Instant, Connection<B>)>,
}

impl<B> Clone for Pinned<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: OutgoingBody> Pinned<B> {
    /// Whether the connection is in use, or can be used again.
    pub fn is_alive(&self) -> bool {
        let Ok(state) = self.0.try_lock() else { return true };
        state.idle.as_ref().is_some_and(|(_, connection)| connection.is_open())
    }

    /// Waits until the connection is free, and takes it unless it has closed.
    pub(super) async fn take(self) -> Option<(Connection<B>, Guard<B>)> {
        let mut guard = self.0.lock_owned().await;
        let (_, connection) = guard.idle.take()?;
        connection.is_open().then_some((connection, guard))
    }
}

/// All the pinned connections of a thread.
pub(super) struct PinnedSet<B>(Vec<Weak<Mutex<State<B>>>>);

impl<B: OutgoingBody> PinnedSet<B> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Makes the entry for a connection to `endpoint` that is in use.
    pub fn add(&mut self, endpoint: Rc<EndpointPool<B>>) -> Option<(Pinned<B>, Guard<B>)> {
        let state = Arc::new(Mutex::new(State { endpoint, idle: None }));
        self.0.push(Arc::downgrade(&state));
        Some((Pinned(state.clone()), state.try_lock_owned().ok()?))
    }

    /// Frees the connections that their pods have closed. Closing an open one makes its client log
    /// in again, so one that is unused since `cutoff` goes only when descriptors are short.
    pub fn expire(&mut self, cutoff: Instant) {
        self.0.retain(|entry| {
            let Some(entry) = entry.upgrade() else { return false };
            let Ok(mut state) = entry.try_lock() else { return true };
            let may_stay = state.endpoint.dial_limiter.has_descriptors();
            state.idle.take_if(|(used, connection)| {
                !connection.is_open() || *used <= cutoff && !may_stay
            });
            state.idle.is_some()
        });
    }
}
