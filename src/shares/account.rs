//! The leader's books for one revision: what each member has said, and what it may still do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::allot::{Cell, Claim, Table};
use super::leader::Peers;
use super::message::Order;
use super::{Name, Report, Verdict};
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
pub struct Survey {
    pub load: Load,
    pub sample: Option<Sample>,
    /// Every member has been heard lately, and this leader's term is sure.
    pub may_lower: bool,
    /// Draining pods that some member may still send to.
    pub unconfirmed: Vec<PodId>,
    /// Another member is raising the scale from zero.
    pub waking: bool,
}

#[derive(Default)]
pub(super) struct Account {
    holdings: BTreeMap<Name, Holding>,
    verdict: Option<Verdict>,
    /// The draining pods, each with the first order that said so.
    closed: BTreeMap<PodId, u64>,
    departed: BTreeSet<PodId>,
    last_short: Option<Instant>,
}

struct Holding {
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

impl Holding {
    fn new(now: Instant) -> Self {
        let (report, granted, bound) = Default::default();
        Self { report, received: now, granted, bound, seq: 0, raised: 0, asked: None }
    }

    fn take(&mut self, now: Instant, report: Report) {
        // With no raise on its way, the member's counts can only fall from what it says.
        if report.seen >= self.raised {
            self.bound.clone_from(&self.granted);
        }
        let in_flight = report.load.pods.iter().map(|pod| (&pod.id, pod.in_flight));
        let shares = report.shares.iter().map(|(pod, share)| (pod, *share));
        in_flight.chain(shares).for_each(|(pod, count)| raise(&mut self.bound, pod, count));
        if report.seen >= self.seq {
            self.asked = None;
        } else if report.seen > self.report.seen {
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
        if self.report.seen < self.raised {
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

impl Account {
    pub fn report(&mut self, now: Instant, from: &Name, report: Report) {
        self.holding(now, from).take(now, report);
    }

    /// Starts a member's books anew from the report that opens a session, if there was one. It may
    /// keep the shares that it has been granted, or, with `adopt`, all that it has.
    pub fn rejoin(&mut self, now: Instant, from: &Name, report: Option<Report>, adopt: bool) {
        let before = self.holdings.remove(from).map(|holding| holding.granted).unwrap_or_default();
        if report.is_none() && self.verdict.is_none() {
            return;
        }
        let report = report.unwrap_or_default();
        let holding = self.holding(now, from);
        for (pod, share) in &report.shares {
            let most = if adopt { *share } else { before.get(pod).copied().unwrap_or(0) };
            raise(&mut holding.granted, pod, most.min(*share));
        }
        holding.take(now, report);
    }

    /// Has a member's order sent again, as a new one.
    pub fn reissue(&mut self, now: Instant, to: &Name, seq: u64) -> bool {
        self.holdings.get_mut(to).map(|holding| holding.reissue(now, seq)).is_some()
    }

    pub fn write_off(&mut self, name: &Name) {
        self.holdings.remove(name);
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
            let shown = self.holdings.values().flat_map(|holding| &holding.report.load.pods);
            let shown: BTreeSet<_> = shown.map(|pod| &pod.id).collect();
            self.departed.retain(|pod| shown.contains(pod));
        }
        self.departed.len() < before
    }

    /// Gives whether the verdict is news, which every member is then to be sent.
    pub fn rule(&mut self, now: Instant, to: &Peers, verdict: Option<Verdict>, seq: u64) -> bool {
        if verdict == self.verdict {
            return false;
        }
        let draining = verdict.iter().flat_map(|verdict| &verdict.draining);
        let since = |pod| self.closed.get(pod).copied().unwrap_or(seq);
        let closed: BTreeMap<_, _> = draining.map(|pod| (pod.clone(), since(pod))).collect();
        if closed != self.closed {
            to.keys().for_each(|name| self.holding(now, name).reissue(now, seq));
        }
        (self.verdict, self.closed) = (verdict, closed);
        true
    }

    pub fn order(&self, to: &Name) -> Order {
        let holding = self.holdings.get(to);
        Order {
            seq: holding.map_or(0, |holding| holding.seq),
            shares: holding.into_iter().flat_map(|holding| holding.granted.clone()).collect(),
            departed: self.departed.iter().cloned().collect(),
            verdict: self.verdict.clone(),
        }
    }

    /// Moves the shares after the demand, and gives the members that have a new order. With
    /// `level`, it also evens out the spare permits.
    pub fn allot(&mut self, now: Instant, peers: &Peers, level: bool, seq: u64) -> Vec<Name> {
        let limits = self.holdings.values().map(|holding| holding.report.limit);
        let limit = limits.filter(|limit| *limit > 0).min().unwrap_or(0);
        if limit == 0 && self.holdings.values().all(|holding| holding.granted.is_empty()) {
            return Vec::new();
        }
        let (pods, mut table) = self.table(now, peers, limit);
        if table.allot() {
            self.last_short = Some(now);
        } else if level && self.last_short.is_none_or(|short| now >= short + CALM) {
            table.level();
        }
        let mut changed = Vec::new();
        for (index, (name, holding)) in self.holdings.iter_mut().enumerate() {
            let cells = pods.iter().zip(&table.pods).filter(|(_, cells)| cells[index].share > 0);
            let shares = cells.map(|(pod, cells)| (pod.clone(), cells[index].share as u32));
            if holding.grant(now, shares.collect(), seq) {
                changed.push(name.clone());
            }
        }
        changed
    }

    fn table(&self, now: Instant, peers: &Peers, limit: u32) -> (Vec<PodId>, Table) {
        let mut claims = Vec::new();
        let mut pods: BTreeMap<&PodId, Vec<Cell>> = BTreeMap::new();
        let row = || vec![Cell::default(); self.holdings.len()];
        for (index, (name, holding)) in self.holdings.iter().enumerate() {
            let Report { load, usable, .. } = &holding.report;
            claims.push(Claim {
                held: load.held.min(MOST_CLAIMED).into(),
                oldest_wait: load.oldest_wait + (now - holding.received),
                present: peers.get(name).is_some_and(|peer| peer.is_present(now))
                    && holding.asked.is_none_or(|asked| now < asked + OVERDUE),
            });
            for (pod, bound) in &holding.bound {
                let cell = &mut pods.entry(pod).or_insert_with(row)[index];
                cell.bound = (*bound).into();
                cell.share = holding.granted.get(pod).copied().unwrap_or(0).into();
            }
            for pod in load.pods.iter().filter(|pod| pod.in_flight > 0) {
                pods.entry(&pod.id).or_insert_with(row)[index].in_flight = pod.in_flight.into();
            }
            for pod in usable {
                pods.entry(pod).or_insert_with(row)[index].usable = true;
            }
        }
        let (ids, pods) = pods.into_iter().map(|(pod, cells)| (pod.clone(), cells)).unzip();
        (ids, Table { limit: limit.into(), claims, pods })
    }

    /// Adds the members other than `own` to `survey`. A silent one counts as it was last heard.
    pub fn survey(&self, now: Instant, own: &Name, survey: &mut Survey) {
        for (_, holding) in self.holdings.iter().filter(|(name, _)| *name != own) {
            let Report { load, sample, waking, .. } = &holding.report;
            if holding.report.is_blank() {
                continue;
            }
            survey.load.merge(load, now - holding.received);
            survey.waking |= waking;
            if let Some(sum) = &mut survey.sample {
                let concurrency = f64::from(load.active());
                sum.merge(&sample.unwrap_or(Sample { concurrency, ..Sample::default() }));
            }
        }
        let seen = self.holdings.values().map(|holding| holding.report.seen).min().unwrap_or(0);
        let unconfirmed = self.closed.iter().filter(|(_, since)| **since > seen);
        survey.unconfirmed = unconfirmed.map(|(pod, _)| pod.clone()).collect();
    }

    /// Forgets what no longer matters, and gives whether that was all.
    pub fn tidy(&mut self) -> bool {
        if self.verdict.is_none() {
            self.holdings.retain(|_, holding| {
                holding.asked.is_some() || !holding.bound.is_empty() || !holding.report.is_blank()
            });
        }
        self.verdict.is_none() && self.holdings.is_empty()
    }

    fn holding(&mut self, now: Instant, name: &Name) -> &mut Holding {
        self.holdings.entry(name.clone()).or_insert_with(|| Holding::new(now))
    }
}
