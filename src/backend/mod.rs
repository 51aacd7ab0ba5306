//! Where pods come from: Kubernetes, local processes or fixed addresses, behind one trait.
//!
//! Backends live on the control runtime, which has one thread.

pub mod fixed;
pub mod kubernetes;
pub mod process;
mod readiness;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use crate::app::{PodId, Revision, ScaleChange, WorkloadState};
pub use crate::revision::{Authority, ScaleError};

/// Called whenever [`Backend::workload_state`] or [`Backend::template`] would give a new answer. It only
/// leaves a note, so it may be called at any time.
pub type OnChange = Rc<dyn Fn()>;

/// One revision's pods. Dropping it ends local processes and leaves a workload as it is.
pub trait Backend {
    /// The present view, without waiting.
    fn workload_state(&self) -> Arc<WorkloadState>;

    /// Changes whenever the pod template does, and is the same on every replica. It is no part of
    /// the fleet, so that sleeping revisions can share one.
    fn template(&self) -> u64 {
        0
    }

    /// Takes on an edit of its revision that leaves the pods running.
    fn update(&self, _revision: &Revision) {}

    /// Sets the scale, provided that it is still `change.from`. The future always ends within a
    /// few seconds, and by then `fleet` shows the scale that was written or found.
    fn scale(&self, change: ScaleChange) -> LocalBoxFuture<'static, Result<(), ScaleError>>;

    /// Says what this replica may do to the workload, as of its latest plan. A lower scale takes
    /// a moment to prepare, and is given up if this no longer allows it.
    fn set_authority(&self, _: Authority) {}

    /// Voids any write of the scale that is still on its way, such as a former leader's.
    fn void_writes(&self) {}

    /// Takes note that a pod refused a connection. It is unready until its port accepts and its
    /// probe passes, and then its `admissions` rises.
    fn recheck(&self, pod: &PodId);
}
