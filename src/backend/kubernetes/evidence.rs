//! What the state of a watch means for a scale-down that relies on it.

use crate::app::Blocker;
use crate::cluster::{Health, Object, Subscription};

/// `rights` is what the watch takes, as in "list and watch Services".
pub(super) fn unless_live<T: Object>(
    objects: &Subscription<T>,
    rights: &'static str,
) -> Option<Blocker> {
    match objects.health() {
        Health::Live => None,
        Health::Down { why, refused: true } => Some(Blocker::Unreadable { rights, cause: why }),
        Health::Starting | Health::Behind | Health::Down { .. } => Some(Blocker::Stale),
    }
}
