//! This replica's place among the others, as the control loop and the sessions share it.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use crate::shares::{Key, Name, Replica};

/// How long an exit waits for the leader to be told.
const FAREWELL: Duration = Duration::from_millis(50);

/// Why a revision needs a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerEvent {
    /// Something that it must act on at once has changed, such as its shares or its role.
    Changed,
    /// Another replica has reported on it.
    Reported,
}

/// It only leaves a note, so it may be called at any time.
pub type OnPeerEvent = Rc<dyn Fn(PeerEvent)>;

/// How the replicas stand, as this one sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaderState {
    /// It has been in a position to get shares, at some time.
    pub joined: bool,
    /// The leader, while it is being heard.
    pub leader: Option<Name>,
    /// This replica leads, and no other can have taken the Lease.
    pub leading: bool,
    /// The members that it leads and does not hear.
    pub missing: Vec<Name>,
}

impl LeaderState {
    fn of(replica: &Replica) -> Self {
        let now = Instant::now();
        Self {
            joined: replica.has_joined(),
            leader: replica.leader().cloned(),
            leading: replica.holds_lease(now),
            missing: replica.missing(now),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.leader.is_some() && self.missing.is_empty()
    }
}

#[derive(Clone)]
pub struct PeerGroup(Rc<Shared>);

struct Shared {
    replica: RefCell<Replica>,
    listeners: RefCell<HashMap<Key, OnPeerEvent>>,
    /// There may be something to send.
    stirred: Notify,
    election: Notify,
    leader_state: watch::Sender<LeaderState>,
}

impl PeerGroup {
    /// A leader with one member.
    pub fn alone() -> Self {
        Self::new(Replica::alone(Instant::now()))
    }

    pub(super) fn new(replica: Replica) -> Self {
        let leader_state = watch::Sender::new(LeaderState::of(&replica));
        let (listeners, stirred, election) = Default::default();
        Self(Rc::new(Shared {
            replica: RefCell::new(replica),
            listeners,
            stirred,
            election,
            leader_state,
        }))
    }

    /// Speaks for `key` from now on, in place of any earlier link.
    pub fn register(&self, key: Key, listener: OnPeerEvent) -> PeerHandle {
        // A copy of its own, by which the link knows whether it has been displaced.
        let listener: OnPeerEvent = Rc::new(move |stir| listener(stir));
        self.0.listeners.borrow_mut().insert(key.clone(), listener.clone());
        PeerHandle { peer_group: self.clone(), key, listener }
    }

    pub fn leader_state(&self) -> LeaderState {
        self.0.leader_state.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<LeaderState> {
        self.0.leader_state.subscribe()
    }

    /// Hands over the lead as soon as another replica can take it. Everything else goes on.
    pub fn stop(&self) {
        self.with(Replica::stop);
        self.wake_election();
    }

    /// Gives back all shares. No request may be open, and none may come.
    pub async fn leave(&self) {
        self.with(Replica::leave);
        tokio::time::sleep(FAREWELL).await;
    }

    /// Runs `work`, and tells everyone whom its effects concern.
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Replica) -> R) -> R {
        let mut replica = self.replica();
        let result = work(&mut replica);
        let listeners = self.0.listeners.borrow();
        while let Some(changes) = replica.take_changes() {
            if changes.all {
                listeners.values().for_each(|listener| listener(PeerEvent::Changed));
            }
            for key in &changes.assigned {
                match listeners.get(key) {
                    Some(listener) => listener(PeerEvent::Changed),
                    None => replica.withdraw(Instant::now(), key),
                }
            }
            let reported = changes.reported.iter().filter_map(|key| listeners.get(key));
            reported.for_each(|listener| listener(PeerEvent::Reported));
        }
        let leader_state = LeaderState::of(&replica);
        self.0.leader_state.send_if_modified(|old| std::mem::replace(old, leader_state) != *old);
        self.0.stirred.notify_waiters();
        result
    }

    /// For work that concerns nobody else.
    pub(super) fn replica(&self) -> RefMut<'_, Replica> {
        self.0.replica.borrow_mut()
    }

    pub(super) fn stirred(&self) -> &Notify {
        &self.0.stirred
    }

    /// Has the Lease looked at now.
    pub(super) fn wake_election(&self) {
        self.0.election.notify_one();
    }

    pub(super) async fn election_called(&self) {
        self.0.election.notified().await;
    }
}

/// One revision's place in a team. Dropping it tells the leader that the revision has no gate here.
pub struct PeerHandle {
    peer_group: PeerGroup,
    key: Key,
    listener: OnPeerEvent,
}

impl PeerHandle {
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// For one step of the revision, which must end with [`PeerHandle::with`] and must not wait.
    pub fn replica(&self) -> RefMut<'_, Replica> {
        self.peer_group.replica()
    }

    /// Runs `work`, and tells everyone whom its effects concern.
    pub fn with<R>(&self, work: impl FnOnce(&mut Replica, &Key) -> R) -> R {
        self.peer_group.with(|replica| work(replica, &self.key))
    }

    /// Goes on alone if a later link speaks for its key.
    pub fn detach_if_replaced(&mut self) {
        if self.is_displaced() {
            *self = PeerGroup::alone().register(self.key.clone(), self.listener.clone());
        }
    }

    fn is_displaced(&self) -> bool {
        let listeners = self.peer_group.0.listeners.borrow();
        listeners.get(&self.key).is_none_or(|current| !Rc::ptr_eq(current, &self.listener))
    }
}

impl Drop for PeerHandle {
    fn drop(&mut self) {
        if !self.is_displaced() {
            self.peer_group.0.listeners.borrow_mut().remove(&self.key);
            self.peer_group.with(|replica| replica.withdraw(Instant::now(), &self.key));
        }
    }
}
