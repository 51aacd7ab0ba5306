//! Stands in for `src/sync.rs`, with types at which shuttle can switch threads.

use std::sync::Arc;

pub use shuttle::sync::Mutex;
use shuttle::sync::MutexGuard;
pub use shuttle::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Each load and each store is one atomic step, as with the real `ArcSwap`.
pub struct ArcSwap<T>(Mutex<Arc<T>>);

impl<T> ArcSwap<T> {
    pub fn new(value: Arc<T>) -> Self {
        Self(Mutex::new(value))
    }

    pub fn load(&self) -> Arc<T> {
        lock(&self.0).clone()
    }

    pub fn store(&self, value: Arc<T>) {
        *lock(&self.0) = value;
    }
}
