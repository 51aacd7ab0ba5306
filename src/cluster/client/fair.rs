//! Limits on API calls that are shared fairly by namespace, and then by App.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::weak_map::WeakMap;

/// Bounds how many calls run at once, in all and for each tenant.
///
/// A call takes a permit from its tenant's semaphore before it queues for the common one.
/// Semaphores serve in order of arrival, so tenants alternate however many calls each has waiting.
pub struct FairSemaphore {
    total: Semaphore,
    per_tenant: usize,
    tenants: WeakMap<String, Semaphore>,
}

impl FairSemaphore {
    pub fn new(total: usize, per_tenant: usize) -> Self {
        Self { total: Semaphore::new(total), per_tenant, tenants: WeakMap::default() }
    }

    /// Runs `call` once there is room for it. `tenant` is a namespace, and perhaps an App in it.
    pub async fn run<T>(&self, tenant: &[&str], call: impl Future<Output = T>) -> T {
        let make = || Rc::new(Semaphore::new(self.per_tenant));
        let semaphore = |depth| self.tenants.get_or_make(tenant[..depth].join("/"), make);
        let own: Vec<_> = (1..=tenant.len()).rev().map(semaphore).collect();
        let mut permits = Vec::new();
        for semaphore in own.iter().map(Rc::as_ref).chain([&self.total]) {
            permits.extend(semaphore.acquire().await);
        }
        call.await
    }
}

/// Allows calls at a steady rate, and up to `burst` at once after a quiet time.
pub struct RateLimiter {
    queue: FairSemaphore,
    interval: Duration,
    burst: u32,
    /// The calls allowed so far would have ended at this time, had they come at the steady rate.
    booked_until: Cell<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            queue: FairSemaphore::new(1, 1),
            interval: Duration::from_secs(1) / per_second,
            burst,
            booked_until: Cell::new(Instant::now()),
        }
    }

    pub async fn wait(&self, tenant: &[&str]) {
        self.queue.run(tenant, self.wait_for_next_call()).await;
    }

    async fn wait_for_next_call(&self) {
        let now = Instant::now();
        let end = self.booked_until.get().max(now) + self.interval;
        let ahead = (end - now).saturating_sub(self.interval * self.burst);
        if !ahead.is_zero() {
            sleep_until(now + ahead).await;
        }
        self.booked_until.set(end);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_come_in_a_burst_and_then_at_the_rate_by_namespace_and_by_app() {
        let (limiter, start) = (RateLimiter::new(2, 3), Instant::now());
        let owners =
            [["crowd", "loud"]; 100].into_iter().chain([["crowd", "quiet"], ["other", "a"]]);
        let turn = async |owner: [&str; 2]| {
            limiter.wait(&owner).await;
            start.elapsed().as_millis()
        };
        let times = join_all(owners.map(turn)).await;
        assert_eq!(times[..4], [0, 0, 0, 500]);
        assert_eq!(times[100..], [1500, 1000]);
        assert_eq!(times.iter().max(), Some(&49_500));
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_whose_calls_hang_leaves_room_for_others() {
        let queue = FairSemaphore::new(4, 2);
        let hanging = (0..10).map(|_| queue.run(&["stuck"], std::future::pending::<()>()));
        let other = tokio::time::timeout(Duration::from_secs(1), queue.run(&["other"], async {}));
        tokio::select! {
            biased;
            _ = join_all(hanging) => unreachable!(),
            outcome = other => outcome.unwrap(),
        }
    }
}
