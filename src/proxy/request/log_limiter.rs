//! Keeps a flood of requests from becoming a flood of log lines. Metrics count them all.

use std::cell::Cell;
use std::time::{Duration, Instant};

const LINES_PER_SECOND: u32 = 20;

/// Since when lines are being counted, and their count.
#[derive(Default)]
pub(crate) struct LogLimiter(Cell<Option<(Instant, u32)>>);

impl LogLimiter {
    pub fn take(&self) -> bool {
        let counted = self.0.get().filter(|(since, _)| since.elapsed() < Duration::from_secs(1));
        let (since, count) = counted.unwrap_or_else(|| (Instant::now(), 0));
        self.0.set(Some((since, count + 1)));
        count < LINES_PER_SECOND
    }
}
