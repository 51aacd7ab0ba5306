//! The count of sockets that traffic has open, against the process's limit on open files.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Left for probes, watches, the admin port and the pipes of local processes.
const RESERVED: u64 = 256;

pub struct Descriptors {
    limit: u64,
    used: AtomicU64,
    threads: u64,
}

impl Descriptors {
    pub fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self { limit: raise_file_limit(), used: 0.into(), threads: threads as u64 })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn take(self: &Arc<Self>) -> Descriptor {
        self.used.fetch_add(1, Relaxed);
        Descriptor(self.clone())
    }

    /// Whether a pod that has `own` connections from this thread may have another. The more it
    /// has, the more it must leave free, so the largest user is always the first to wait.
    pub(super) fn has_room_for(&self, own: u32) -> bool {
        let free = self.limit.saturating_sub(self.used.load(Relaxed));
        own == 0 || free > RESERVED.min(self.limit / 8) + u64::from(own) * self.threads / 16
    }
}

/// Counts one socket until it is dropped.
pub struct Descriptor(Arc<Descriptors>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
    }
}

/// Raises the limit on open files as far as it is allowed to go, and gives it.
pub fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // On failure the old limit stands, and is the one that is read back.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
