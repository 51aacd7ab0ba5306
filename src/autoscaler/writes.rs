//! wakegate's own writes of the scale: one at a time, retried, and told apart from other people's.

use std::time::{Duration, Instant};

use super::WriteOutcome;
use crate::backoff::Backoff;

const RETRY: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(4) };
/// This many conflicts in a row are retried at once. More would be a busy loop.
const FREE_CONFLICTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ScaleWrite {
    pub from: u32,
    pub to: u32,
}

impl ScaleWrite {
    pub fn raises(self) -> bool {
        self.to > self.from
    }
}

/// An observed scale that differs from the last known one.
pub(super) enum Observation {
    First(u32),
    /// An unanswered write was applied after all, or another replica has woken the revision.
    Own(ScaleWrite),
    Foreign(ScaleWrite),
}

#[derive(Debug)]
struct Failures {
    raising: bool,
    count: u32,
    retry: Instant,
}

#[derive(Debug, Default)]
pub(super) struct WriteTracker {
    known: Option<u32>,
    pub pending: Option<ScaleWrite>,
    unanswered: Option<ScaleWrite>,
    failures: Option<Failures>,
    /// Another replica is raising the scale from zero.
    peer_wakes: bool,
}

impl WriteTracker {
    pub fn expect_wake(&mut self) {
        self.peer_wakes |= self.known == Some(0);
    }

    pub fn observe(&mut self, scale: Option<u32>) -> Option<Observation> {
        if self.pending.is_some() || scale == self.known {
            return None;
        }
        let before = std::mem::replace(&mut self.known, scale);
        let to = scale?;
        self.failures = None;
        let peer_woke = std::mem::take(&mut self.peer_wakes);
        Some(match (before, self.unanswered.take()) {
            (_, Some(own)) if own.to == to => Observation::Own(own),
            (Some(0), _) if peer_woke => Observation::Own(ScaleWrite { from: 0, to }),
            (Some(from), _) => Observation::Foreign(ScaleWrite { from, to }),
            (None, _) => Observation::First(to),
        })
    }

    /// Records the outcome of the pending write, and returns that write.
    pub fn end(&mut self, now: Instant, written: WriteOutcome) -> Option<ScaleWrite> {
        let write = self.pending.take()?;
        if written == WriteOutcome::Done {
            *self = Self { known: Some(write.to), ..Self::default() };
            return Some(write);
        }
        if written == WriteOutcome::Unanswered {
            self.unanswered = Some(write);
        }
        let raising = write.raises();
        let earlier = self.failures.take().filter(|failures| failures.raising == raising);
        let count = earlier.map_or(0, |failures| failures.count);
        let free = if written == WriteOutcome::Conflict { FREE_CONFLICTS } else { 0 };
        let pause = RETRY.after((count + 1).saturating_sub(free));
        self.failures = Some(Failures { raising, count: count + 1, retry: now + pause });
        Some(write)
    }

    /// When a failed write in this direction may be retried, if that is in the future. Failures to
    /// lower the scale never delay a wake.
    pub fn retry(&self, now: Instant, raising: bool) -> Option<Instant> {
        let failures = self.failures.as_ref()?;
        (failures.raising == raising && failures.retry > now).then_some(failures.retry)
    }
}
