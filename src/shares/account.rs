//! The leader's books for one revision: what each member has said, and what it may still do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::allot::{Cell, Demand, ShareTable};
use super::leader::Peers;
use super::message::Assignment;
use super::{Name, Report, ScaleDecision};
use crate::app::{Load, Pod, PodId, PodState, Sample};

/// Nobody waits on a member that has left an order unanswered for this long.
const OVERDUE: Duration = Duration::from_millis(100);
/// Spare permits stay where the load has drawn them for this long after a shortage.
const CALM: Duration = Duration::from_secs(10);
/// Slots are dealt one by one, so a longer queue asks again once these have left it.
const MOST_CLAIMED: u32 = 10_000;

type Counts = BTreeMap<PodId, u32>;

/// One revision over all replicas.
#[derive(Debug, Default)]
pub struct GroupLoad {
    pub load: Load,
    pub sample: Option<Sample>,
    /// Every member has been heard lately, and this leader's term is sure.
    pub all_heard: bool,
    /// Draining pods that some member may still send to.
    pub unconfirmed: Vec<PodId>,
    /// Another member is raising the scale from zero.
    pub waking: bool,
}

#[derive(Default)]
pub(super) struct RevisionShares {
    members: BTreeMap<Name, MemberShares>,
    decision: Option<ScaleDecision>,
    /// The draining pods, each with the first order that said so.
    closed: BTreeMap<PodId, u64>,
    departed: BTreeSet<PodId>,
    last_short: Option<Instant>,
}

struct MemberShares {
    report: Report,
    received: Instant,
    granted: Counts,
    /// The most that the member may have open on each pod from now on.
    bound: Counts,
    /// The last order, and the last that raised a share.
    seq: u64,
    raised: u64,
    /// Since when an answer has been owed.
    asked: Option<Instant>,
}

impl MemberShares {
    fn new(now: Instant) -> Self {
        let (report, granted, bound) = Default::default();
        Self { report, received: now, granted, bound, seq: 0, raised: 0, asked: None }
    }

    fn take(&mut self, now: Instant, report: Report) {
        // With no raise on its way, the member's counts can only fall from what it says.
        if report.acked >= self.raised {
            self.bound.clone_from(&self.granted);
        }
        let in_flight = report.load.pods.iter().map(|pod| (&pod.id, pod.in_flight));
        let shares = report.shares.iter().map(|(pod, share)| (pod, *share));
        in_flight.chain(shares).for_each(|(pod, count)| raise(&mut self.bound, pod, count));
        if report.acked >= self.seq {
            self.asked = None;
        } else if report.acked > self.report.acked {
            self.asked = Some(now);
        }
        (self.report, self.received) = (report, now);
    }

    fn reissue(&mut self, now: Instant, seq: u64) {
        self.seq = seq;
        self.asked.get_or_insert(now);
    }

    /// Gives whether that is a new order.
    fn grant(&mut self, now: Instant, mut shares: Counts, seq: u64) -> bool {
        let had = |pod: &PodId| self.granted.get(pod).copied().unwrap_or(0);
        // One raise at a time, or a member that has just frozen would soak up every free permit.
        if self.report.acked < self.raised {
            shares.iter_mut().for_each(|(pod, share)| *share = had(pod).min(*share));
            shares.retain(|_, share| *share > 0);
        }
        if shares == self.granted {
            return false;
        }
        if shares.iter().any(|(pod, share)| *share > had(pod)) {
            self.raised = seq;
        }
        shares.iter().for_each(|(pod, share)| raise(&mut self.bound, pod, *share));
        self.granted = shares;
        self.reissue(now, seq);
        true
    }
}

fn raise(counts: &mut Counts, pod: &PodId, to: u32) {
    if to > counts.get(pod).copied().unwrap_or(0) {
        counts.insert(pod.clone(), to);
    }
}

impl RevisionShares {
    pub fn report(&mut self, now: Instant, from: &Name, report: Report) {
        self.member(now, from).take(now, report);
    }

    /// Starts a member's books anew from the report that opens a session, if there was one. It may
    /// keep the shares that it has been granted, or, with `adopt`, all that it has.
    pub fn rejoin(&mut self, now: Instant, from: &Name, report: Option<Report>, adopt: bool) {
        let before = self.members.remove(from).map(|member| member.granted).unwrap_or_default();
        if report.is_none() && self.decision.is_none() {
            return;
        }
        let report = report.unwrap_or_default();
        let member = self.member(now, from);
        for (pod, share) in &report.shares {
            let most = if adopt { *share } else { before.get(pod).copied().unwrap_or(0) };
            raise(&mut member.granted, pod, most.min(*share));
        }
        member.take(now, report);
    }

    /// Has a member's order sent again, as a new one.
    pub fn reissue(&mut self, now: Instant, to: &Name, seq: u64) -> bool {
        self.members.get_mut(to).map(|member| member.reissue(now, seq)).is_some()
    }

    pub fn write_off(&mut self, name: &Name) {
        self.members.remove(name);
    }

    /// Keeps draining pods closed once they are no longer among the leader's `pods`, since its next
    /// verdict will not name them. Gives whether that is news.
    pub fn note_departures(&mut self, pods: &[Pod]) -> bool {
        if self.closed.is_empty() && self.departed.is_empty() {
            return false;
        }
        let staying = pods.iter().filter(|pod| pod.state != PodState::Terminating);
        let staying: BTreeSet<_> = staying.map(|pod| &pod.id).collect();
        let out = self.closed.keys().chain(&self.departed).filter(|pod| !staying.contains(pod));
        let departed = out.cloned().collect();
        std::mem::replace(&mut self.departed, departed) != self.departed
    }

    /// Gives whether any were forgotten.
    pub fn forget_departed(&mut self) -> bool {
        let before = self.departed.len();
        if before > 0 {
            let shown = self.members.values().flat_map(|member| &member.report.load.pods);
            let shown: BTreeSet<_> = shown.map(|pod| &pod.id).collect();
            self.departed.retain(|pod| shown.contains(pod));
        }
        self.departed.len() < before
    }

    /// Gives whether the verdict is news, which every member is then to be sent.
    pub fn publish_decision(
        &mut self,
        now: Instant,
        to: &Peers,
        decision: Option<ScaleDecision>,
        seq: u64,
    ) -> bool {
        if decision == self.decision {
            return false;
        }
        let draining = decision.iter().flat_map(|decision| &decision.draining);
        let since = |pod| self.closed.get(pod).copied().unwrap_or(seq);
        let closed: BTreeMap<_, _> = draining.map(|pod| (pod.clone(), since(pod))).collect();
        if closed != self.closed {
            to.keys().for_each(|name| self.member(now, name).reissue(now, seq));
        }
        (self.decision, self.closed) = (decision, closed);
        true
    }

    pub fn assignment(&self, to: &Name) -> Assignment {
        let member = self.members.get(to);
        Assignment {
            seq: member.map_or(0, |member| member.seq),
            shares: member.into_iter().flat_map(|member| member.granted.clone()).collect(),
            departed: self.departed.iter().cloned().collect(),
            decision: self.decision.clone(),
        }
    }

    /// Moves the shares after the demand, and gives the members that have a new order. With
    /// `level`, it also evens out the spare permits.
    pub fn allot(&mut self, now: Instant, peers: &Peers, level: bool, seq: u64) -> Vec<Name> {
        let limits = self.members.values().map(|member| member.report.limit);
        let limit = limits.filter(|limit| *limit > 0).min().unwrap_or(0);
        if limit == 0 && self.members.values().all(|member| member.granted.is_empty()) {
            return Vec::new();
        }
        let (pods, mut table) = self.table(now, peers, limit);
        if table.allot() {
            self.last_short = Some(now);
        } else if level && self.last_short.is_none_or(|short| now >= short + CALM) {
            table.level();
        }
        let mut changed = Vec::new();
        for (index, (name, member)) in self.members.iter_mut().enumerate() {
            let cells = pods.iter().zip(&table.pods).filter(|(_, cells)| cells[index].share > 0);
            let shares = cells.map(|(pod, cells)| (pod.clone(), cells[index].share as u32));
            if member.grant(now, shares.collect(), seq) {
                changed.push(name.clone());
            }
        }
        changed
    }

    fn table(&self, now: Instant, peers: &Peers, limit: u32) -> (Vec<PodId>, ShareTable) {
        let mut demands = Vec::new();
        let mut pods: BTreeMap<&PodId, Vec<Cell>> = BTreeMap::new();
        let row = || vec![Cell::default(); self.members.len()];
        for (index, (name, member)) in self.members.iter().enumerate() {
            let Report { load, usable, .. } = &member.report;
            demands.push(Demand {
                held: load.held.min(MOST_CLAIMED).into(),
                oldest_wait: load.oldest_wait + (now - member.received),
                present: peers.get(name).is_some_and(|peer| peer.is_present(now))
                    && member.asked.is_none_or(|asked| now < asked + OVERDUE),
            });
            for (pod, bound) in &member.bound {
                let cell = &mut pods.entry(pod).or_insert_with(row)[index];
                cell.bound = (*bound).into();
                cell.share = member.granted.get(pod).copied().unwrap_or(0).into();
            }
            for pod in load.pods.iter().filter(|pod| pod.in_flight > 0) {
                pods.entry(&pod.id).or_insert_with(row)[index].in_flight = pod.in_flight.into();
            }
            for pod in usable {
                pods.entry(pod).or_insert_with(row)[index].usable = true;
            }
        }
        let (ids, pods) = pods.into_iter().map(|(pod, cells)| (pod.clone(), cells)).unzip();
        (ids, ShareTable { limit: limit.into(), demands, pods })
    }

    /// Adds the members other than `own` to `group_load`. A silent one counts as it was last heard.
    pub fn group_load(&self, now: Instant, own: &Name, group_load: &mut GroupLoad) {
        for (_, member) in self.members.iter().filter(|(name, _)| *name != own) {
            let Report { load, sample, waking, .. } = &member.report;
            if member.report.is_blank() {
                continue;
            }
            group_load.load.merge(load, now - member.received);
            group_load.waking |= waking;
            if let Some(sum) = &mut group_load.sample {
                let concurrency = f64::from(load.active());
                sum.merge(&sample.unwrap_or(Sample { concurrency, ..Sample::default() }));
            }
        }
        let acked = self.members.values().map(|member| member.report.acked).min().unwrap_or(0);
        let unconfirmed = self.closed.iter().filter(|(_, since)| **since > acked);
        group_load.unconfirmed = unconfirmed.map(|(pod, _)| pod.clone()).collect();
    }

    /// Forgets what no longer matters, and gives whether that was all.
    pub fn tidy(&mut self) -> bool {
        if self.decision.is_none() {
            self.members.retain(|_, member| {
                member.asked.is_some() || !member.bound.is_empty() || !member.report.is_blank()
            });
        }
        self.decision.is_none() && self.members.is_empty()
    }

    fn member(&mut self, now: Instant, name: &Name) -> &mut MemberShares {
        self.members.entry(name.clone()).or_insert_with(|| MemberShares::new(now))
    }
}
