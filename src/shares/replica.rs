//! One replica: always a member, and at times the leader too, which it then follows without a wire.

use std::collections::BTreeSet;
use std::time::Instant;

use super::leader::Leader;
use super::member::Member;
use super::{
    EffectiveAssignment, GroupLoad, Key, LeaderMessage, MemberMessage, MemberStatus, Name,
    NextReport, Report, ScaleDecision,
};
use super::{LEASE, SESSION_TIMEOUT};
use crate::app::{Load, Pod, Sample};

/// The revisions that need a step.
#[derive(Debug, Default)]
pub struct Changes {
    /// Every one does.
    pub all: bool,
    /// Their terms have changed.
    pub assigned: BTreeSet<Key>,
    /// Another member has reported on them.
    pub reported: BTreeSet<Key>,
}

pub struct Replica {
    name: Name,
    /// The highest that it knows of. `None` until the Lease has been read.
    epoch: Option<u64>,
    member: Member,
    leader: Option<Leader>,
    /// Until when no other replica can have taken the Lease. `None` where there is none.
    lease_valid_until: Option<Instant>,
    /// Numbers the sessions with a leader, so that the messages of a former one are ignored.
    session: u64,
    /// The other end of the last one.
    followed: Name,
    unready: bool,
    ticked: Option<Instant>,
}

impl Replica {
    pub fn new(name: Name) -> Self {
        Self {
            followed: name.clone(),
            name,
            epoch: None,
            member: Member::default(),
            leader: None,
            lease_valid_until: None,
            session: 0,
            unready: false,
            ticked: None,
        }
    }

    /// A leader with one member.
    pub fn alone(now: Instant) -> Self {
        let mut replica = Self::new("".into());
        replica.lead(now, 0, &[]);
        replica
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The leader, while it is being heard.
    pub fn leader(&self) -> Option<&Name> {
        self.member.connected.then_some(&self.followed)
    }

    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// The epoch in which it leads, if it does.
    pub fn leader_epoch(&self) -> Option<u64> {
        self.leader.as_ref().and(self.epoch)
    }

    /// Whether it has been in a position to get shares. This is never taken back.
    pub fn has_joined(&self) -> bool {
        self.member.joined
    }

    pub fn is_stopping(&self) -> bool {
        self.member.stopping
    }

    /// Whether it leads, and no other replica can have taken the Lease.
    pub fn holds_lease(&self, now: Instant) -> bool {
        self.leader.is_some() && self.lease_valid_until.is_none_or(|until| now < until)
    }

    /// The members that it leads and does not hear.
    pub fn missing(&self, now: Instant) -> Vec<Name> {
        self.leader.iter().flat_map(|leader| leader.missing(now)).cloned().collect()
    }

    /// Whether it should let go of the Lease: it is stopping, and someone can take over.
    pub fn should_hand_over(&self, now: Instant) -> bool {
        self.is_stopping() && self.leader.as_ref().is_some_and(|leader| leader.has_successor(now))
    }

    /// Takes note of the epoch in the Lease, or in a call.
    pub fn observe_epoch(&mut self, epoch: u64) {
        if Some(epoch) > self.epoch {
            self.resign();
            self.epoch = Some(epoch);
        }
    }

    /// Starts a term. `pod_list` must have been read after the Lease was taken.
    pub fn lead(&mut self, now: Instant, epoch: u64, pod_list: &[MemberStatus]) {
        self.observe_epoch(epoch);
        if self.epoch == Some(epoch) && self.leader.is_none() {
            let mut leader = Leader::new(now, self.name.clone(), pod_list);
            leader.connect(&self.name);
            self.leader = Some(leader);
            self.open_session(now, epoch, self.name.clone());
            self.member.all_changed = true;
            self.exchange(now);
        }
    }

    /// Takes a `pod_list` that was asked for at `asked`, after which the Lease was found to be this
    /// replica's until `until`. Gives the members that are written off.
    pub fn renew(
        &mut self,
        now: Instant,
        (asked, until): (Instant, Instant),
        pod_list: &[MemberStatus],
    ) -> Vec<Name> {
        self.lease_valid_until = Some(until);
        let gone =
            self.leader.as_mut().map(|leader| leader.remove_gone_members(now, asked, pod_list));
        self.exchange(now);
        gone.unwrap_or_default()
    }

    pub fn resign(&mut self) {
        if self.leader.take().is_some() {
            self.member.disconnect();
            self.member.all_changed = true;
        }
    }

    /// Takes whether Kubernetes is known to call this replica not Ready.
    pub fn set_unready(&mut self, unready: bool) {
        self.unready = unready;
    }

    /// To be called every [`HEARTBEAT`](super::HEARTBEAT).
    pub fn tick(&mut self, now: Instant) {
        self.notice_stall(now);
        self.ticked = Some(now);
        self.member.heartbeat();
        match &mut self.leader {
            Some(leader) => leader.tick(now),
            None if (self.unready || self.member.stopping) && self.member.fence(now) => {
                self.session += 1;
            }
            None => {}
        }
        self.exchange(now);
    }

    pub fn stop(&mut self) {
        self.member.stopping = true;
        self.member.heartbeat();
    }

    /// To be called once no request is open and none can come.
    pub fn leave(&mut self) {
        self.member.leaving = true;
        self.member.heartbeat();
    }

    /// Takes a leader's call unless a later leader is known, and gives the session's number.
    pub fn accept_session(&mut self, now: Instant, epoch: u64, from: &Name) -> Option<u64> {
        self.notice_stall(now);
        self.epoch?;
        self.observe_epoch(epoch);
        if self.epoch != Some(epoch) || self.leader.is_some() {
            return None;
        }
        self.open_session(now, epoch, from.clone());
        Some(self.session)
    }

    /// The member's end of a session, until another has taken its place.
    pub fn receive_from_leader(&mut self, now: Instant, session: u64, message: LeaderMessage) {
        self.notice_stall(now);
        if session == self.session {
            self.member.hear(now, message);
        }
    }

    /// `None` once the session is over.
    pub fn messages_for_leader(&mut self, session: u64) -> Option<Vec<MemberMessage>> {
        (session == self.session).then(|| self.member.say())
    }

    pub fn close_session(&mut self, session: u64) {
        if session == self.session {
            self.session += 1;
            self.member.disconnect();
        }
    }

    /// The leader's end of a session with `name`, which must be the only one.
    pub fn connect(&mut self, term: u64, name: &Name) {
        if let Some(leader) = self.leading(term) {
            leader.connect(name);
        }
    }

    pub fn receive_from_member(
        &mut self,
        now: Instant,
        term: u64,
        name: &Name,
        message: MemberMessage,
    ) {
        self.notice_stall(now);
        if let Some(leader) = self.leading(term) {
            leader.hear(now, name, message);
        }
        self.exchange(now);
    }

    /// `None` once the term is over.
    pub fn messages_for_member(&mut self, term: u64, name: &Name) -> Option<Vec<LeaderMessage>> {
        self.leading(term).map(|leader| leader.say(name))
    }

    pub fn disconnect(&mut self, term: u64, name: &Name) {
        if let Some(leader) = self.leading(term) {
            leader.disconnect(name);
        }
    }

    /// What a revision's gate is to be given now. A report must be posted straight after.
    pub fn effective_assignment(&mut self, now: Instant, key: &Key) -> EffectiveAssignment {
        self.notice_stall(now);
        self.member.effective_assignment(now, key)
    }

    pub fn submit_report(&mut self, now: Instant, key: &Key, report: Report) -> NextReport {
        let posted = self.member.submit_report(now, key, report);
        self.exchange(now);
        let has_company = self.leader.as_ref().is_none_or(|leader| leader.members() > 1);
        NextReport {
            next: posted.next.filter(|_| has_company),
            urgent: posted.urgent && has_company,
        }
    }

    /// Answers for a revision that has no gate here, or has none any more.
    pub fn withdraw(&mut self, now: Instant, key: &Key) {
        self.publish_decision(now, key, None);
        self.member.withdraw(now, key);
        self.exchange(now);
    }

    /// Adds the load and traffic of the members that it leads to its own.
    pub fn group_load(
        &mut self,
        now: Instant,
        key: &Key,
        load: &Load,
        sample: Option<Sample>,
    ) -> GroupLoad {
        let mut group_load = GroupLoad { load: load.clone(), sample, ..GroupLoad::default() };
        let sure = self.holds_lease(now);
        if let Some(leader) = &mut self.leader {
            group_load.all_heard = sure && leader.missing(now).next().is_none();
            leader.group_load(now, key, &mut group_load);
            leader.changes.remove(key);
        }
        group_load
    }

    pub fn note_departures(&mut self, key: &Key, pods: &[Pod]) {
        if let Some(leader) = &mut self.leader {
            leader.note_departures(key, pods);
        }
    }

    /// Tells all members what the autoscaler has decided, if this replica leads.
    pub fn publish_decision(&mut self, now: Instant, key: &Key, decision: Option<ScaleDecision>) {
        if let Some(leader) = self.leader.as_mut() {
            leader.publish_decision(now, key, decision);
        }
        self.exchange(now);
    }

    pub fn take_changes(&mut self) -> Option<Changes> {
        let reported = self.leader.as_mut().map(|leader| std::mem::take(&mut leader.changes));
        let changes = Changes {
            all: std::mem::take(&mut self.member.all_changed),
            assigned: std::mem::take(&mut self.member.changes),
            reported: reported.unwrap_or_default(),
        };
        (changes.all || !changes.assigned.is_empty() || !changes.reported.is_empty())
            .then_some(changes)
    }

    fn open_session(&mut self, now: Instant, epoch: u64, leader: Name) {
        self.session += 1;
        self.followed = leader;
        self.member.connect(now, epoch);
    }

    fn leading(&mut self, term: u64) -> Option<&mut Leader> {
        self.leader.as_mut().filter(|_| self.epoch == Some(term))
    }

    fn exchange(&mut self, now: Instant) {
        let Some(leader) = &mut self.leader else { return };
        if self.member.has_to_say() {
            self.member.say().into_iter().for_each(|up| leader.hear(now, &self.name, up));
        }
        if leader.has_to_say(&self.name) {
            leader.say(&self.name).into_iter().for_each(|down| self.member.hear(now, down));
        }
    }

    /// A process that was frozen has lost its session, whatever its socket still holds, and has
    /// failed its probes. A leader has by then lost its Lease.
    fn notice_stall(&mut self, now: Instant) {
        let Some(ticked) = self.ticked.take_if(|at| now >= *at + SESSION_TIMEOUT) else { return };
        if let Some(leader) = &self.leader
            && (leader.members() == 1 || now < ticked + LEASE)
        {
            return;
        }
        self.resign();
        self.close_session(self.session);
        self.unready = true;
        self.member.fence(now);
    }
}
