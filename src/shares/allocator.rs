//! Divides one revision's permits among the replicas.
//!
//! While there are enough, each replica keeps some to spare on every pod, so that a request does
//! not wait for the leader. A replica that runs short gets free permits first, then other replicas'
//! idle ones, and then the next ones to be released.

use std::cmp::Reverse;
use std::time::Duration;

/// A replica keeps its busy permits unless another's oldest request has waited this much longer
/// than its own. Short requests thus take turns in batches, rather than pay for a handover each.
const TOLERANCE: Duration = Duration::from_millis(20);

/// The permits of one replica on one pod.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    pub share: u64,
    /// The replica may have this many open, given the assignments that it has not acknowledged.
    pub bound: u64,
    pub in_flight: u64,
    pub usable: bool,
}

impl Cell {
    fn idle(self) -> u64 {
        self.share.saturating_sub(self.in_flight)
    }

    /// Returns how many permits the replica will have once it has applied its assignment.
    fn taken(self) -> u64 {
        self.share.max(self.in_flight)
    }

    fn reserved(self) -> u64 {
        self.bound.max(self.taken())
    }
}

/// The state of one replica's queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub held: u64,
    pub oldest_wait: Duration,
    /// The replica acknowledges its assignments, so there is a point in changing its shares.
    pub responsive: bool,
}

pub(super) struct ShareTable {
    pub limit: u64,
    pub demands: Vec<Demand>,
    /// Each pod has a row, with one cell for each replica in `demands`.
    pub pods: Vec<Vec<Cell>>,
}

fn reserved(pod: &[Cell]) -> u64 {
    pod.iter().map(|cell| cell.reserved()).sum()
}

impl Demand {
    /// Estimates how long the first request that `permits` do not cover has waited, assuming that
    /// the requests arrived evenly spaced.
    fn wait_beyond(&self, permits: u64) -> Option<Duration> {
        let left = self.held.checked_sub(permits).filter(|left| *left > 0 && self.responsive)?;
        Some(self.oldest_wait.mul_f64(left as f64 / self.held as f64))
    }
}

impl ShareTable {
    /// Changes the shares, and returns whether any replica was short of permits.
    pub fn rebalance(&mut self) -> bool {
        self.revoke_unusable();
        let mut idle = self.idle();
        let was_short = !self.waiting(&idle).is_empty();
        self.grant_free(&mut idle);
        let mut waiting = self.waiting(&idle);
        let is_short = !waiting.is_empty();
        self.recall_idle(&mut waiting, &idle);
        self.recall_busy(&waiting, &idle);
        if !is_short {
            self.spread_spare(&mut idle);
        }
        was_short
    }

    /// Recalls spare permits from replicas that have far more than others, to be spread again.
    pub fn even_out(&mut self) {
        for pod in &mut self.pods {
            let users = users(&self.demands, pod);
            let idle = || users.iter().map(|user| pod[*user].idle());
            if is_uneven(idle().max().unwrap_or(0), idle().min().unwrap_or(0)) {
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
            && is_uneven(idle[rich], idle[poor])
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

    /// Returns the replicas that need more permits and how many, with the longest wait first.
    fn waiting(&self, idle: &[u64]) -> Vec<(usize, u64)> {
        let wait = |replica: usize| self.demands[replica].wait_beyond(idle[replica]);
        let mut waiting: Vec<_> = (0..self.demands.len())
            .filter(|replica| wait(*replica).is_some())
            .filter(|replica| self.pods.iter().any(|pod| pod[*replica].usable))
            .map(|replica| (replica, self.demands[replica].held - idle[replica]))
            .collect();
        waiting.sort_by_key(|(replica, _)| Reverse(wait(*replica)));
        waiting
    }

    /// Takes back shares that cannot be used, and all shares on a pod that is over a lowered limit.
    fn revoke_unusable(&mut self) {
        for pod in &mut self.pods {
            let overbooked = pod.iter().map(|cell| cell.taken()).sum::<u64>() > self.limit;
            for (cell, demand) in pod.iter_mut().zip(&self.demands) {
                if demand.responsive && (overbooked || !cell.usable) {
                    cell.share = 0;
                }
            }
        }
    }

    /// Grants free permits to the oldest waiters, going round the pods.
    fn grant_free(&mut self, idle: &mut [u64]) {
        let mut pods: Vec<_> = self.pods.iter_mut().collect();
        while !pods.is_empty() {
            pods.retain_mut(|pod| {
                let wait = |replica: usize| self.demands[replica].wait_beyond(idle[replica]);
                let queued = (0..pod.len()).filter(|r| pod[*r].usable && wait(*r).is_some());
                let oldest = queued.max_by_key(|replica| wait(*replica));
                let Some(oldest) = oldest.filter(|_| reserved(pod) < self.limit) else {
                    return false;
                };
                pod[oldest].share = pod[oldest].taken() + 1;
                idle[oldest] += 1;
                true
            });
        }
    }

    /// Recalls idle permits for the waiting replicas, and lowers their needs by what is on its way.
    fn recall_idle(&mut self, waiting: &mut [(usize, u64)], idle: &[u64]) {
        let of_use = self.pods.iter().filter(|pod| waiting.iter().any(|(r, _)| pod[*r].usable));
        let cells = of_use.flat_map(|pod| pod.iter().zip(&self.demands));
        let answering = cells.filter(|(_, demand)| demand.responsive);
        let mut coming: u64 = answering.map(|(cell, _)| cell.reserved() - cell.taken()).sum();

        let spare_of = |(demand, idle): (&Demand, &u64)| match demand.responsive {
            true => idle.saturating_sub(demand.held),
            false => 0,
        };
        let mut spare: Vec<u64> = self.demands.iter().zip(idle).map(spare_of).collect();
        for (replica, need) in waiting {
            let mut donors: Vec<_> = (0..spare.len()).filter(|donor| spare[*donor] > 0).collect();
            donors.sort_by_key(|donor| Reverse(spare[*donor]));
            for donor in donors {
                if coming >= *need {
                    break;
                }
                // Extra permits are recalled, so that rising load need not ask for each request.
                let wanted = (*need - coming).max(spare[donor] / 2).min(spare[donor]);
                let mut left = wanted;
                for pod in self.pods.iter_mut().filter(|pod| pod[*replica].usable) {
                    let part = pod[donor].idle().saturating_mul(wanted).div_ceil(spare[donor]);
                    let part = part.min(left).min(pod[donor].idle());
                    pod[donor].share -= part;
                    left -= part;
                }
                spare[donor] -= wanted - left;
                coming += wanted - left;
            }
            let met = coming.min(*need);
            (coming, *need) = (coming - met, *need - met);
        }
    }

    /// Decides whether each busy permit may be used again by its holder. For an older waiter, some
    /// are recalled on every pod, since nobody knows which request will end first.
    fn recall_busy(&mut self, waiting: &[(usize, u64)], idle: &[u64]) {
        let waits: Vec<_> = self.demands.iter().zip(idle).map(|(c, n)| c.wait_beyond(*n)).collect();
        for pod in &mut self.pods {
            let fits = reserved(pod) <= self.limit;
            for holder in users(&self.demands, pod) {
                let to_beat = waits[holder].map(|wait| wait + TOLERANCE);
                let older = waiting.iter().filter(|(r, _)| pod[*r].usable && waits[*r] > to_beat);
                let cut = older.map(|(_, need)| *need).sum::<u64>().min(self.limit.div_ceil(4));
                let cell = &mut pod[holder];
                if cell.idle() == 0 && fits {
                    cell.share = cell.in_flight.saturating_sub(cut);
                }
            }
        }
    }

    /// Shares out the permits that nobody is waiting for, evenly on each pod and over all.
    fn spread_spare(&mut self, idle: &mut [u64]) {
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

/// Returns the responsive replicas that would send to `pod`.
fn users(demands: &[Demand], pod: &[Cell]) -> Vec<usize> {
    (0..pod.len()).filter(|replica| demands[*replica].responsive && pod[*replica].usable).collect()
}

fn is_uneven(most: u64, least: u64) -> bool {
    most > 2 * least + 1
}
