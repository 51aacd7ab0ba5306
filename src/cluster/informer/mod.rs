//! A shared cache of one kind's objects, kept current by watches, like client-go's informer.
//!
//! A `watcher` fills the `cache`. An `Informer` runs watchers for as long as a `Subscription` or a
//! `Feed` reads that cache.

mod cache;
mod confirm;
mod feed;
mod index;
mod shared;
mod subscription;
mod watcher;

pub use cache::Health;
pub use confirm::{Confirmation, confirm_key};
pub use feed::Feed;
pub use index::{EVERYTHING, NOTHING};
pub use shared::Informer;
pub use subscription::Subscription;
