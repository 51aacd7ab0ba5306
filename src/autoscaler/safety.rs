//! Whether a scale-down is known to be safe. This is the only place that decides it.

use super::ScalerInput;
use crate::app::Blocker;

/// All that forbids a lower scale now. The scale may be lowered only while this is empty.
pub(super) fn blockers(input: &ScalerInput<'_>) -> Vec<Blocker> {
    let ScalerInput { workload, app_blocker, all_heard, .. } = *input;
    let stale = (workload.stale || !workload.synced).then_some(Blocker::Stale);
    let unheard = (!all_heard).then_some(Blocker::Unheard);
    workload.blockers.iter().chain(app_blocker).cloned().chain(stale).chain(unheard).collect()
}
