//! Whether a scale-down is known to be safe. This is the only place that decides it.

use super::Facts;
use crate::app::Blocker;

/// All that forbids a lower scale now. The scale may be lowered only while this is empty.
pub(super) fn blockers(facts: &Facts<'_>) -> Vec<Blocker> {
    let Facts { fleet, app_blocker, all_heard, .. } = *facts;
    let stale = (fleet.stale || !fleet.synced).then_some(Blocker::Stale);
    let unheard = (!all_heard).then_some(Blocker::Unheard);
    fleet.blockers.iter().chain(app_blocker).cloned().chain(stale).chain(unheard).collect()
}
