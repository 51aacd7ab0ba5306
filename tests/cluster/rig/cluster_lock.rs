//! A wakegate that serves every namespace would take over the Apps of other tests, so its test runs
//! while no other has a namespace.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::support::pause;

/// The thread of each test that is on the cluster, and whether it must be alone.
static HOLDERS: Mutex<Vec<(ThreadId, bool)>> = Mutex::new(Vec::new());

/// The lock is released when this is dropped.
pub struct ClusterLock((ThreadId, bool));

impl ClusterLock {
    pub async fn shared() -> Self {
        Self::take(false).await
    }

    /// A test must take this lock before it creates any namespace.
    pub async fn exclusive() -> Self {
        Self::take(true).await
    }

    async fn take(exclusive: bool) -> Self {
        let me = thread::current().id();
        loop {
            {
                let mut holders = HOLDERS.lock().unwrap();
                if holders
                    .iter()
                    .all(|&(other, is_exclusive)| other == me || !(exclusive || is_exclusive))
                {
                    holders.push((me, exclusive));
                    return Self((me, exclusive));
                }
            }
            pause(100).await;
        }
    }
}

impl Drop for ClusterLock {
    fn drop(&mut self) {
        let mut holders = HOLDERS.lock().unwrap();
        let at = holders.iter().position(|holder| *holder == self.0).unwrap();
        holders.swap_remove(at);
    }
}
