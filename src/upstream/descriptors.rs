//! Counts the sockets that traffic has open against the process's limit on open files.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sync::{Counter, CounterGuard};

/// This many are left for probes, watches, the admin port and the pipes of local processes.
const RESERVED: u64 = 256;

pub struct Descriptors {
    pub limit: u64,
    used: Counter,
    threads: u64,
}

impl Descriptors {
    pub fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: raise_file_limit(),
            used: Counter::default(),
            threads: threads as u64,
        })
    }

    /// Counts one socket until the guard is dropped.
    pub fn take(&self) -> CounterGuard {
        self.used.add()
    }

    /// Whether a pod that has `own` connections from this thread may have another. The more it
    /// has, the more it must leave free, so the largest user is always the first to wait.
    pub(super) fn has_room_for(&self, own: usize) -> bool {
        let free = self.limit.saturating_sub(self.used.get() as u64);
        own == 0 || free > RESERVED.min(self.limit / 8) + own as u64 * self.threads / 16
    }
}

/// Raises the limit on open files as far as it is allowed to go, and returns it.
pub fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // On failure the old limit stands, and is the one that is read back.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
