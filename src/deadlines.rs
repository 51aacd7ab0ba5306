//! Deadlines for the steps of background tasks, so that a task which hangs fails the health check.

use std::sync::Mutex;
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use crate::sync::lock;

static OPEN: Mutex<Slab<(&'static str, Instant)>> = Mutex::new(Slab::new());

/// A step that is under way. Dropping this says that the step has ended.
#[must_use]
pub struct Deadline(usize);

impl Deadline {
    /// `limit` must be far above the step's own timeouts, since missing it gets wakegate restarted.
    pub fn new(task: &'static str, limit: Duration) -> Self {
        Self(lock(&OPEN).insert((task, Instant::now() + limit)))
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        lock(&OPEN).remove(self.0);
    }
}

/// The name of a task that has missed its deadline and still has not ended its step.
pub fn overdue() -> Option<&'static str> {
    let now = Instant::now();
    lock(&OPEN).iter().find(|(_, (_, due))| *due < now).map(|(_, (task, _))| *task)
}
