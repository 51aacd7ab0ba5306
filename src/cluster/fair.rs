//! Limits on API calls that are shared fairly by namespace, and then by App.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::weak_map::WeakMap;

/// Bounds how much runs at once, in all and for each owner.
///
/// Work takes a permit from its owner's semaphore before it lines up for the common one. Semaphores
/// serve in order of arrival, so owners take turns however much work each has waiting.
pub(super) struct FairQueue {
    all: Semaphore,
    share: usize,
    owners: WeakMap<String, Semaphore>,
}

impl FairQueue {
    pub fn new(total: usize, share: usize) -> Self {
        Self { all: Semaphore::new(total), share, owners: WeakMap::default() }
    }

    /// `owner` goes from the widest to the narrowest: a namespace, and perhaps an App in it.
    pub async fn run<T>(&self, owner: &[&str], work: impl Future<Output = T>) -> T {
        let semaphore = |depth| {
            self.owners
                .get_or_make(owner[..depth].join("/"), || Rc::new(Semaphore::new(self.share)))
        };
        let own: Vec<_> = (1..=owner.len()).rev().map(semaphore).collect();
        let mut permits = Vec::new();
        for semaphore in own.iter().map(Rc::as_ref).chain([&self.all]) {
            permits.push(semaphore.acquire().await);
        }
        work.await
    }
}

/// Gives out turns at a steady rate, with up to `burst` at once after a quiet time.
pub(super) struct RateLimiter {
    queue: FairQueue,
    spacing: Duration,
    burst: u32,
    /// When the turns that have been given would have ended, had each waited for its time.
    booked_until: Cell<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            queue: FairQueue::new(1, 1),
            spacing: Duration::from_secs(1) / per_second,
            burst,
            booked_until: Cell::new(Instant::now()),
        }
    }

    pub async fn turn(&self, owner: &[&str]) {
        let wait = async {
            let now = Instant::now();
            let end = self.booked_until.get().max(now) + self.spacing;
            let ahead = (end - now).saturating_sub(self.spacing * self.burst);
            if !ahead.is_zero() {
                sleep_until(now + ahead).await;
            }
            self.booked_until.set(end);
        };
        self.queue.run(owner, wait).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_come_in_a_burst_and_then_at_the_rate_by_namespace_and_by_app() {
        let (limiter, start) = (RateLimiter::new(2, 3), Instant::now());
        let owners =
            [["crowd", "loud"]; 100].into_iter().chain([["crowd", "quiet"], ["other", "a"]]);
        let turn = async |owner: [&str; 2]| {
            limiter.turn(&owner).await;
            start.elapsed().as_millis()
        };
        let times = join_all(owners.map(turn)).await;
        assert_eq!(times[..4], [0, 0, 0, 500]);
        assert_eq!(times[100..], [1500, 1000]);
        assert_eq!(times.iter().max(), Some(&49_500));
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_whose_calls_hang_leaves_room_for_others() {
        let queue = FairQueue::new(4, 2);
        let hanging = (0..10).map(|_| queue.run(&["stuck"], std::future::pending::<()>()));
        let other = tokio::time::timeout(Duration::from_secs(1), queue.run(&["other"], async {}));
        tokio::select! {
            biased;
            _ = join_all(hanging) => unreachable!(),
            outcome = other => outcome.unwrap(),
        }
    }
}
