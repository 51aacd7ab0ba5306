//! Keeps a flood of requests from becoming a flood of log lines. The metrics count them all.

use std::cell::Cell;
use std::time::{Duration, Instant};

const LINES_PER_SECOND: u32 = 20;

#[derive(Default)]
pub struct LogLimiter {
    since: Cell<Option<Instant>>,
    lines: Cell<u32>,
}

impl LogLimiter {
    pub fn allow(&self) -> bool {
        if self.since.get().is_none_or(|since| since.elapsed() >= Duration::from_secs(1)) {
            self.since.set(Some(Instant::now()));
            self.lines.set(0);
        }
        self.lines.update(|lines| lines + 1);
        self.lines.get() <= LINES_PER_SECOND
    }
}
