//! What the leader knows about each member, apart from its shares.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Key, Name};

/// A member that has been silent for this long has missed two heartbeats.
const UNRESPONSIVE_AFTER: Duration = Duration::from_millis(2500);

/// One of wakegate's running pods, as Kubernetes lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub name: Name,
    pub ready: bool,
}

/// The members that may hold shares or send requests.
pub(super) type Peers = BTreeMap<Name, Peer>;

#[derive(Default)]
pub(super) struct Peer {
    /// This is the time of its last message, or `None` for the leader itself.
    pub heard: Option<Instant>,
    /// It has opened a session with this leader at some time, and so has said what it holds.
    pub has_reported: bool,
    pub connected: bool,
    pub stopping: bool,
    pub unsent: BTreeSet<Key>,
    pub heartbeat_due: bool,
}

impl Peer {
    pub fn is_responsive(&self, now: Instant) -> bool {
        self.connected && self.heard.is_none_or(|heard| now < heard + UNRESPONSIVE_AFTER)
    }
}
