//! The little that several parts add to locks and tasks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::task::AbortOnDropHandle;

/// Locks even after a holder has panicked, so that one fault does not spread to every thread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task that ends when this is dropped.
pub type Task = AbortOnDropHandle<()>;

/// Starts a task on this thread.
pub fn spawn_scoped(future: impl Future<Output = ()> + 'static) -> Task {
    AbortOnDropHandle::new(tokio::task::spawn_local(future))
}
