//! A shared cache of one kind's objects, kept current by watches, like client-go's informer.
//!
//! A `Watcher` fills the `Cache`. An `Informer` runs watchers for as long as a `Subscription` or a
//! `ChangeQueue` reads that cache.

mod cache;
mod change_queue;
mod confirm;
mod index;
mod subscription;
mod watcher;
mod watches;

pub use cache::Health;
pub use change_queue::ChangeQueue;
pub use confirm::{Confirmation, confirm_key};
pub use index::{EVERYTHING, NOTHING};
pub use subscription::Subscription;
pub use watches::Informer;
