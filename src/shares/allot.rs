//! Dividing one revision's permits among the replicas.
//!
//! While there are enough, each replica keeps some to spare on every pod, so that a request asks
//! nobody. When one runs short it gets free permits, then idle ones, then the next to come free.

use std::cmp::Reverse;
use std::time::Duration;

/// A replica keeps its busy permits unless another's waiter is older than its own by this much. So
/// short requests take turns in batches, rather than pay for a handover each.
const TOLERANCE: Duration = Duration::from_millis(20);

/// One replica on one pod.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    pub share: u64,
    /// The most that it may have open, given the orders that it has not acknowledged.
    pub bound: u64,
    pub in_flight: u64,
    pub usable: bool,
}

impl Cell {
    fn idle(self) -> u64 {
        self.share.saturating_sub(self.in_flight)
    }

    /// What it will have once it has obeyed.
    fn taken(self) -> u64 {
        self.share.max(self.in_flight)
    }

    fn reserved(self) -> u64 {
        self.bound.max(self.taken())
    }
}

/// One replica's queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub held: u64,
    pub oldest_wait: Duration,
    /// It answers, so there is a point in changing its shares.
    pub present: bool,
}

pub(super) struct ShareTable {
    pub limit: u64,
    pub demands: Vec<Demand>,
    /// For each pod, a cell for each claim.
    pub pods: Vec<Vec<Cell>>,
}

fn reserved(pod: &[Cell]) -> u64 {
    pod.iter().map(|cell| cell.reserved()).sum()
}

impl Demand {
    /// How long the first request that `permits` leave over has waited, had all come evenly spaced.
    fn wait_beyond(&self, permits: u64) -> Option<Duration> {
        let left = self.held.checked_sub(permits).filter(|left| *left > 0 && self.present)?;
        Some(self.oldest_wait.mul_f64(left as f64 / self.held as f64))
    }
}

impl ShareTable {
    /// Changes the shares. Gives whether any replica was short of them.
    pub fn allot(&mut self) -> bool {
        self.withdraw();
        let mut idle = self.idle();
        let was_short = !self.needy(&idle).is_empty();
        self.serve(&mut idle);
        let mut needy = self.needy(&idle);
        let is_short = !needy.is_empty();
        self.recall_idle(&mut needy, &idle);
        self.settle_busy(&needy, &idle);
        if !is_short {
            self.spread(&mut idle);
        }
        was_short
    }

    /// Recalls spare permits from replicas that have far more than others, to be spread anew.
    pub fn level(&mut self) {
        for pod in &mut self.pods {
            let users = users(&self.demands, pod);
            let idle = || users.iter().map(|user| pod[*user].idle());
            if is_lopsided(idle().max().unwrap_or(0), idle().min().unwrap_or(0)) {
                let even = idle().sum::<u64>().div_ceil(users.len() as u64);
                for user in users {
                    pod[user].share -= pod[user].idle().saturating_sub(even);
                }
            }
        }
        // A small limit cannot be split on one pod, only over several.
        let idle = self.idle();
        let mut users: Vec<_> =
            self.pods.iter().flat_map(|pod| users(&self.demands, pod)).collect();
        users.sort_by_key(|user| idle[*user]);
        if let [poor, .., rich] = users[..]
            && is_lopsided(idle[rich], idle[poor])
        {
            let pods = self.pods.iter_mut();
            let uneven = pods.filter(|pod| pod[poor].usable && pod[rich].idle() > pod[poor].idle());
            let excess = (idle[rich] - idle[poor]) / 2;
            uneven.take(excess as usize).for_each(|pod| pod[rich].share -= 1);
        }
    }

    fn idle(&self) -> Vec<u64> {
        let of = |replica: usize| self.pods.iter().map(|pod| pod[replica].idle()).sum();
        (0..self.demands.len()).map(of).collect()
    }

    /// The replicas that could use more permits and how many, the oldest waiter's first.
    fn needy(&self, idle: &[u64]) -> Vec<(usize, u64)> {
        let wait = |replica: usize| self.demands[replica].wait_beyond(idle[replica]);
        let mut needy: Vec<_> = (0..self.demands.len())
            .filter(|replica| wait(*replica).is_some())
            .filter(|replica| self.pods.iter().any(|pod| pod[*replica].usable))
            .map(|replica| (replica, self.demands[replica].held - idle[replica]))
            .collect();
        needy.sort_by_key(|(replica, _)| Reverse(wait(*replica)));
        needy
    }

    /// Takes back shares that cannot be used, and all on a pod that is over a lowered limit.
    fn withdraw(&mut self) {
        for pod in &mut self.pods {
            let overbooked = pod.iter().map(|cell| cell.taken()).sum::<u64>() > self.limit;
            for (cell, demand) in pod.iter_mut().zip(&self.demands) {
                if demand.present && (overbooked || !cell.usable) {
                    cell.share = 0;
                }
            }
        }
    }

    /// Deals free permits to the oldest waiters, going round the pods.
    fn serve(&mut self, idle: &mut [u64]) {
        let mut pods: Vec<_> = self.pods.iter_mut().collect();
        while !pods.is_empty() {
            pods.retain_mut(|pod| {
                let wait = |replica: usize| self.demands[replica].wait_beyond(idle[replica]);
                let waiting = (0..pod.len()).filter(|r| pod[*r].usable && wait(*r).is_some());
                let oldest = waiting.max_by_key(|replica| wait(*replica));
                let Some(oldest) = oldest.filter(|_| reserved(pod) < self.limit) else {
                    return false;
                };
                pod[oldest].share = pod[oldest].taken() + 1;
                idle[oldest] += 1;
                true
            });
        }
    }

    /// Recalls idle permits for the needy, and leaves them with what they will need after that.
    fn recall_idle(&mut self, needy: &mut [(usize, u64)], idle: &[u64]) {
        let of_use = self.pods.iter().filter(|pod| needy.iter().any(|(r, _)| pod[*r].usable));
        let cells = of_use.flat_map(|pod| pod.iter().zip(&self.demands));
        let answering = cells.filter(|(_, demand)| demand.present);
        let mut coming: u64 = answering.map(|(cell, _)| cell.reserved() - cell.taken()).sum();

        let spare_of = |(demand, idle): (&Demand, &u64)| match demand.present {
            true => idle.saturating_sub(demand.held),
            false => 0,
        };
        let mut spare: Vec<u64> = self.demands.iter().zip(idle).map(spare_of).collect();
        for (replica, need) in needy {
            let mut givers: Vec<_> = (0..spare.len()).filter(|giver| spare[*giver] > 0).collect();
            givers.sort_by_key(|giver| Reverse(spare[*giver]));
            for giver in givers {
                if coming >= *need {
                    break;
                }
                // More than is asked for, so that rising load need not ask for each request.
                let wanted = (*need - coming).max(spare[giver] / 2).min(spare[giver]);
                let mut left = wanted;
                for pod in self.pods.iter_mut().filter(|pod| pod[*replica].usable) {
                    let part = pod[giver].idle().saturating_mul(wanted).div_ceil(spare[giver]);
                    let part = part.min(left).min(pod[giver].idle());
                    pod[giver].share -= part;
                    left -= part;
                }
                spare[giver] -= wanted - left;
                coming += wanted - left;
            }
            let met = coming.min(*need);
            (coming, *need) = (coming - met, *need - met);
        }
    }

    /// Decides whether each busy permit may be used again by its holder. An older waiter has a part
    /// of them cut on every pod, since nobody knows which request will end first.
    fn settle_busy(&mut self, needy: &[(usize, u64)], idle: &[u64]) {
        let waits: Vec<_> = self.demands.iter().zip(idle).map(|(c, n)| c.wait_beyond(*n)).collect();
        for pod in &mut self.pods {
            let fits = reserved(pod) <= self.limit;
            for holder in users(&self.demands, pod) {
                let to_beat = waits[holder].map(|wait| wait + TOLERANCE);
                let older = needy.iter().filter(|(r, _)| pod[*r].usable && waits[*r] > to_beat);
                let cut = older.map(|(_, need)| *need).sum::<u64>().min(self.limit.div_ceil(4));
                let cell = &mut pod[holder];
                if cell.idle() == 0 && fits {
                    cell.share = cell.in_flight.saturating_sub(cut);
                }
            }
        }
    }

    /// Shares out the permits that nobody is waiting for, evenly on each pod and over all.
    fn spread(&mut self, idle: &mut [u64]) {
        for pod in &mut self.pods {
            let users = users(&self.demands, pod);
            let mut free = self.limit.saturating_sub(reserved(pod));
            while let Some(&poorest) = users.iter().min_by_key(|r| (pod[**r].idle(), idle[**r]))
                && free > 0
            {
                let part = free.div_ceil(2 * users.len() as u64);
                pod[poorest].share = pod[poorest].taken() + part;
                idle[poorest] += part;
                free -= part;
            }
        }
    }
}

/// The replicas that answer and would send to `pod`.
fn users(demands: &[Demand], pod: &[Cell]) -> Vec<usize> {
    (0..pod.len()).filter(|replica| demands[*replica].present && pod[*replica].usable).collect()
}

fn is_lopsided(most: u64, least: u64) -> bool {
    most > 2 * least + 1
}
