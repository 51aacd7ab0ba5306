//! Opens connections to a pod no faster than it accepts them.
//!
//! A kernel whose listen queue is full drops a SYN without a word, and TCP would repeat it only after
//! a second, then two, then four. So an attempt is given up after a few round trips and made again,
//! which is safe because nothing has been written.
//!
//! If handshakes overlap as the queue fills, the kernel drops their last packet instead. Such a
//! connection looks open, and a request on it is delayed or reset. So handshakes begin one at a time,
//! and overlap more for as long as no SYN is dropped. Requests themselves are never limited here.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::backoff::Backoff;
use crate::sync::lock;

const MAX_OVERLAP: u32 = 64;
/// One more handshake may overlap for each this many that had to wait and then met no drop.
const GROWTH_STEP: u32 = 16;
/// The step is longer for a pod that has ever dropped a SYN.
const CAUTIOUS_GROWTH_STEP: u32 = 256;
/// A distant pod is allowed enough overlap for one handshake to begin in each of these.
const SPACING: Duration = Duration::from_millis(1);
/// This is added to the time that an attempt is given, to allow for jitter and coarse timers.
const SLACK: Duration = Duration::from_millis(4);
/// TCP repeats a SYN after this long, so a slower handshake says nothing about the round trip.
const RETRANSMISSION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Handshakes {
    /// Its holder is the next to begin. Tokio's mutex is fair, which keeps the order of arrival.
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    ended: Notify,
}

#[derive(Default)]
struct State {
    under_way: u32,
    /// This counts the handshakes since the last drop that had to wait for their turn.
    delayed: u32,
    /// This is `None` until the first drop, and then counts the drops since the last success.
    drops: Option<u32>,
    /// These are the shortest and the smoothed time of a handshake.
    round_trip: Option<(Duration, Duration)>,
}

impl State {
    fn max_overlap(&self) -> u32 {
        let step = if self.drops.is_some() { CAUTIOUS_GROWTH_STEP } else { GROWTH_STEP };
        let shortest = self.round_trip.map_or(Duration::ZERO, |(shortest, _)| shortest);
        MAX_OVERLAP.min(1 + self.delayed / step + shortest.div_duration_f32(SPACING) as u32)
    }

    /// Returns how long to wait for an answer to a SYN. A first attempt is left to TCP.
    fn attempt_timeout(&self) -> Duration {
        let Some((shortest, smoothed)) = self.round_trip else { return Duration::MAX };
        // On a busy machine most of the smoothed time is this thread's wait for the CPU.
        let first = 2 * smoothed.min(4 * shortest) + SLACK;
        Backoff { first, longest: first.max(RETRANSMISSION) }.after(self.drops.unwrap_or(0) + 1)
    }

    fn record_success(&mut self, took: Duration) {
        self.drops = self.drops.map(|_| 0);
        if took < RETRANSMISSION {
            let (shortest, smoothed) = self.round_trip.unwrap_or((took, took));
            self.round_trip = Some((shortest.min(took), (smoothed * 7 + took) / 8));
        }
    }

    fn record_drop(&mut self) {
        (self.drops, self.delayed) = (Some(self.drops.unwrap_or(0).saturating_add(1)), 0);
    }
}

impl Handshakes {
    pub async fn turn(&self) -> Turn<'_> {
        let (_first_in_line, mut has_waited) = match self.line.try_lock() {
            Ok(guard) => (guard, false),
            Err(_) => (self.line.lock().await, true),
        };
        loop {
            {
                let mut state = lock(&self.state);
                if state.under_way < state.max_overlap() {
                    state.under_way += 1;
                    state.delayed = state.delayed.saturating_add(has_waited.into());
                    return Turn(self);
                }
            }
            self.ended.notified().await;
            has_waited = true;
        }
    }
}

pub struct Turn<'a>(&'a Handshakes);

impl Turn<'_> {
    /// Repeats `connect` until the pod answers one way or the other.
    pub async fn run<T, F>(self, connect: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let state = &self.0.state;
        loop {
            let (began, limit) = (Instant::now(), lock(state).attempt_timeout());
            match timeout(limit, connect()).await {
                Ok(result) => {
                    lock(state).record_success(began.elapsed());
                    return result;
                }
                Err(_) => lock(state).record_drop(),
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).under_way -= 1;
        self.0.ended.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Opens `count` connections at once to a listener that accepts one in each `accept_every`.
    /// Returns how long that took, and how many handshakes ended at a queue that was full.
    async fn burst(count: u32, backlog: u32, accept_every: Duration) -> (Duration, u32) {
        let (handshakes, began) = (Handshakes::default(), Instant::now());
        let (empty_at, half_open) = (Cell::new(began), Cell::new(0));
        let is_full = || empty_at.get() > Instant::now() + accept_every * (backlog - 1);
        let connect = || async {
            if is_full() {
                pending::<()>().await;
            }
            sleep(MS).await;
            half_open.set(half_open.get() + u32::from(is_full()));
            empty_at.set(empty_at.get().max(Instant::now()) + accept_every);
            Ok(())
        };
        join_all((0..count).map(|_| async { handshakes.turn().await.run(connect).await })).await;
        (began.elapsed(), half_open.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_listen_queue_is_kept_busy_and_seldom_overrun() {
        let (took, half_open) = burst(500, 5, 3 * MS).await;
        assert!(took < 1600 * MS, "{took:?}");
        assert!(half_open < 100, "{half_open}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_that_takes_everything_gets_it_in_few_round_trips() {
        let (took, half_open) = burst(9000, 4096, Duration::from_micros(1)).await;
        assert!(took < 200 * MS, "{took:?}");
        assert_eq!(half_open, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_distant_pod_is_not_taken_for_a_full_one() {
        let (handshakes, attempts, began) = (Handshakes::default(), Cell::new(0), Instant::now());
        let connect = || async {
            attempts.set(attempts.get() + 1);
            sleep(80 * MS).await;
            Ok(())
        };
        join_all((0..50).map(|_| async { handshakes.turn().await.run(connect).await })).await;
        assert_eq!((attempts.get(), began.elapsed()), (50, 160 * MS));
    }
}
