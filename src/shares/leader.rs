//! The leader's side: who the members are, and what each is owed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::account::RevisionShares;
use super::{GroupLoad, Key, LeaderMessage, MemberMessage, Name, Report, ScaleDecision, WRITE_OFF};
use crate::app::Pod;

/// Two beats have been missed.
const SILENCE: Duration = Duration::from_millis(2500);

/// One of wakegate's pods whose process is running, as Kubernetes has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub name: Name,
    pub ready: bool,
}

/// The members that may hold shares or send requests.
pub(super) type Peers = BTreeMap<Name, Peer>;

pub(super) struct Peer {
    /// `None` for the leader itself.
    heard: Option<Instant>,
    /// It has opened a session with this leader, at some time.
    reported: bool,
    linked: bool,
    stopping: bool,
    unsent: BTreeSet<Key>,
    heartbeat_due: bool,
}

impl Peer {
    fn new(heard: Option<Instant>, linked: bool) -> Self {
        let unsent = BTreeSet::new();
        Self { heard, reported: linked, linked, stopping: false, unsent, heartbeat_due: linked }
    }

    pub fn is_present(&self, now: Instant) -> bool {
        self.linked && self.heard.is_none_or(|heard| now < heard + SILENCE)
    }
}

pub(super) struct Leader {
    name: Name,
    peers: Peers,
    /// The reports of sessions that are still opening.
    opening: BTreeMap<Name, BTreeMap<Key, Report>>,
    accounts: BTreeMap<Key, RevisionShares>,
    seq: u64,
    /// The revisions that other members have said something new about.
    pub changes: BTreeSet<Key>,
}

impl Leader {
    /// `pod_list` must have been read after the term began. A replica that starts later has followed no
    /// earlier leader, so nothing waits for it.
    pub fn new(now: Instant, name: Name, pod_list: &[MemberStatus]) -> Self {
        let names = pod_list.iter().map(|pod| &pod.name).chain([&name]);
        let peers = names.map(|name| (name.clone(), Peer::new(Some(now), false))).collect();
        let (opening, accounts, changes) = Default::default();
        Self { name, peers, opening, accounts, seq: 0, changes }
    }

    /// Writes off the members that have ended, going by a `pod_list` that was asked for at `asked`.
    pub fn remove_gone_members(
        &mut self,
        now: Instant,
        asked: Instant,
        pod_list: &[MemberStatus],
    ) -> Vec<Name> {
        let is_gone = |(name, peer): &(&Name, &Peer)| {
            let Some(heard) = peer.heard.filter(|_| !peer.linked) else { return false };
            match pod_list.iter().find(|pod| pod.name == **name) {
                None => heard < asked,
                Some(pod) => !pod.ready && asked >= heard + WRITE_OFF,
            }
        };
        let gone: Vec<_> = self.peers.iter().filter(is_gone).map(|(n, _)| n.clone()).collect();
        gone.iter().for_each(|name| self.write_off(now, name));
        gone
    }

    pub fn connect(&mut self, name: &Name) {
        self.disconnect(name);
        self.opening.insert(name.clone(), BTreeMap::new());
    }

    /// The member keeps what it holds.
    pub fn disconnect(&mut self, name: &Name) {
        self.opening.remove(name);
        if let Some(peer) = self.peers.get_mut(name) {
            peer.linked = false;
        }
    }

    pub fn hear(&mut self, now: Instant, from: &Name, message: MemberMessage) {
        match (self.opening.get_mut(from), &message) {
            (Some(reports), MemberMessage::Report(key, report)) => {
                reports.insert(key.clone(), (**report).clone());
                return;
            }
            (Some(_), _) => self.join(now, from),
            (None, _) => {}
        }
        let Some(peer) = self.peers.get_mut(from).filter(|peer| peer.linked) else { return };
        peer.heard = peer.heard.map(|_| now);
        match message {
            MemberMessage::Heartbeat { stopping } => peer.stopping = stopping,
            MemberMessage::Leave => self.write_off(now, from),
            MemberMessage::Report(key, report) => {
                self.accounts.entry(key.clone()).or_default().report(now, from, *report);
                self.review(now, &key, false);
                if *from != self.name {
                    self.changes.insert(key);
                }
            }
        }
    }

    /// What is to be sent to a member now.
    pub fn say(&mut self, to: &Name) -> Vec<LeaderMessage> {
        let settled = self.is_settled();
        let Some(peer) = self.peers.get_mut(to).filter(|peer| peer.linked) else { return vec![] };
        let assignments = std::mem::take(&mut peer.unsent).into_iter().map(|key| {
            let assignment = self.accounts.get(&key).map(|account| account.assignment(to));
            LeaderMessage::Assignment(key, assignment.unwrap_or_default())
        });
        let heartbeat =
            std::mem::take(&mut peer.heartbeat_due).then_some(LeaderMessage::Heartbeat { settled });
        assignments.chain(heartbeat).collect()
    }

    pub fn has_to_say(&self, to: &Name) -> bool {
        let owed = |peer: &Peer| peer.heartbeat_due || !peer.unsent.is_empty();
        self.peers.get(to).is_some_and(|peer| peer.linked && owed(peer))
    }

    pub fn tick(&mut self, now: Instant) {
        self.peers.values_mut().for_each(|peer| peer.heartbeat_due = true);
        self.keys().iter().for_each(|key| self.review(now, key, true));
    }

    /// Comes before each verdict that was reached on `pods`.
    pub fn note_departures(&mut self, key: &Key, pods: &[Pod]) {
        if self.accounts.get_mut(key).is_some_and(|account| account.note_departures(pods)) {
            tell_all(&mut self.peers, key);
        }
    }

    pub fn publish_decision(&mut self, now: Instant, key: &Key, decision: Option<ScaleDecision>) {
        if decision.is_none() && !self.accounts.contains_key(key) {
            return;
        }
        self.seq += 1;
        let account = self.accounts.entry(key.clone()).or_default();
        if account.publish_decision(now, &self.peers, decision, self.seq) {
            tell_all(&mut self.peers, key);
        }
        if account.tidy() {
            self.accounts.remove(key);
        }
    }

    pub fn group_load(&self, now: Instant, key: &Key, group_load: &mut GroupLoad) {
        if let Some(account) = self.accounts.get(key) {
            account.group_load(now, &self.name, group_load);
        }
    }

    /// The members that are not being heard.
    pub fn missing(&self, now: Instant) -> impl Iterator<Item = &Name> {
        self.peers.iter().filter(move |(_, peer)| !peer.is_present(now)).map(|(name, _)| name)
    }

    pub fn members(&self) -> usize {
        self.peers.len()
    }

    /// Whether another member could take over, and stay.
    pub fn has_successor(&self, now: Instant) -> bool {
        let fit = |peer: &Peer| peer.heard.is_some() && peer.is_present(now) && !peer.stopping;
        self.peers.values().any(fit)
    }

    fn is_settled(&self) -> bool {
        self.peers.values().all(|peer| peer.reported)
    }

    fn keys(&self) -> Vec<Key> {
        self.accounts.keys().cloned().collect()
    }

    fn join(&mut self, now: Instant, name: &Name) {
        let mut reports = self.opening.remove(name).unwrap_or_default();
        // Only a member that was waited for can have shares that no other has been given since.
        let adopt = !self.is_settled() && self.peers.contains_key(name);
        let mut peer = Peer::new((*name != self.name).then_some(now), true);
        for key in reports.keys() {
            self.accounts.entry(key.clone()).or_default();
        }
        self.seq += 1;
        for (key, account) in &mut self.accounts {
            account.rejoin(now, name, reports.remove(key), adopt);
            if account.reissue(now, name, self.seq) {
                peer.unsent.insert(key.clone());
            }
        }
        self.peers.insert(name.clone(), peer);
        self.review_all(now);
    }

    fn write_off(&mut self, now: Instant, name: &Name) {
        self.peers.remove(name);
        self.accounts.values_mut().for_each(|account| account.write_off(name));
        self.review_all(now);
    }

    /// After a change of members, which may have settled this leader.
    fn review_all(&mut self, now: Instant) {
        self.peers.values_mut().for_each(|peer| peer.heartbeat_due = true);
        for key in self.keys() {
            self.review(now, &key, false);
            self.changes.insert(key);
        }
    }

    fn review(&mut self, now: Instant, key: &Key, level: bool) {
        let settled = self.is_settled();
        let Some(account) = self.accounts.get_mut(key) else { return };
        if account.forget_departed() {
            tell_all(&mut self.peers, key);
        }
        if settled {
            self.seq += 1;
            for name in account.allot(now, &self.peers, level, self.seq) {
                self.peers.get_mut(&name).map(|peer| peer.unsent.insert(key.clone()));
            }
        }
        if account.tidy() {
            self.accounts.remove(key);
        }
    }
}

fn tell_all(peers: &mut Peers, key: &Key) {
    for peer in peers.values_mut() {
        peer.unsent.insert(key.clone());
    }
}
