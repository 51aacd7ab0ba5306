//! The pods of a Kubernetes workload.
//!
//! Each file uses only those before it in this list:
//!
//! 1. `target`: which workload this is, and how to ask for a refresh.
//! 2. `scale` and `voiding`: the scale subresource. `pod` and `owners`: its pods. `bypass` and
//!    `volume_claims`: what blocks a scale-down.
//! 3. `observer`: computes the [`WorkloadState`] from all of those.
//! 4. `marks` and `writer`: change the scale.
//! 5. `audit`: checks that the watches have missed nothing.
//!
//! A revision at zero has no task of its own.

mod audit;
mod bypass;
mod marks;
mod observer;
mod owners;
mod pod;
mod ports;
mod probe_plan;
mod scale;
mod start_failures;
mod target;
mod voiding;
mod volume_claims;
mod writer;

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::{Authority, Backend, OnChange, ScaleError};
use crate::app::{PodId, Revision, RevisionId, ScaleChange, WorkloadState};
use crate::cluster::Cluster;
use crate::sync::{Task, spawn_scoped};
use observer::Observer;
use target::Target;
use writer::ScaleWriter;

/// Holds the reason instead, for a revision that can never have pods.
pub struct Kubernetes(Result<Rc<Parts>, String>);

/// Watches and tasks refer to this only weakly, so it is dropped with the backend.
struct Parts {
    observer: Rc<Observer>,
    writer: Rc<ScaleWriter>,
    /// Runs while the revision is awake.
    audit: RefCell<Option<Task>>,
}

impl Kubernetes {
    pub fn new(
        cluster: &Rc<Cluster>,
        id: &RevisionId,
        revision: &Arc<Revision>,
        on_change: OnChange,
    ) -> Self {
        let workload = revision.workload.clone().ok_or_else(|| format!("{id} names no workload"));
        Self(cluster.admit(&id.app.namespace).and(workload).map(|workload| {
            let parts = Rc::new_cyclic(|weak: &Weak<Parts>| {
                let weak = weak.clone();
                let refresh = Rc::new(move || {
                    if let Some(parts) = weak.upgrade() {
                        parts.refresh();
                    }
                });
                let target = Target::new(cluster, &id.app, revision, workload, refresh);
                let observer = Rc::new(Observer::new(Rc::new(target), on_change));
                let writer = Rc::new(ScaleWriter::new(observer.clone()));
                Parts { observer, writer, audit: RefCell::default() }
            });
            parts.refresh();
            parts
        }))
    }
}

impl Parts {
    fn refresh(&self) {
        self.observer.refresh();
        let mut audit = self.audit.borrow_mut();
        if !self.observer.is_awake() {
            *audit = None;
        } else if audit.is_none() {
            *audit = Some(spawn_scoped(audit::run(self.observer.clone(), self.writer.clone())));
        }
    }
}

impl Drop for Parts {
    /// A write that is under way still holds both parts, and must find nothing left to act on.
    fn drop(&mut self) {
        self.writer.stop();
        self.observer.stop();
    }
}

impl Backend for Kubernetes {
    fn workload_state(&self) -> Arc<WorkloadState> {
        match &self.0 {
            Ok(parts) => parts.observer.workload_state(),
            Err(problem) => Arc::new(WorkloadState {
                synced: true,
                problem: Some(problem.clone()),
                ..WorkloadState::default()
            }),
        }
    }

    fn template(&self) -> u64 {
        self.0.as_ref().map_or(0, |parts| parts.observer.scale.template())
    }

    fn scale(&self, change: ScaleChange) -> LocalBoxFuture<'static, Result<(), ScaleError>> {
        let writer = self.0.as_ref().map(|parts| parts.writer.clone()).map_err(String::clone);
        Box::pin(async move { writer.map_err(ScaleError::Refused)?.write(&change).await })
    }

    fn set_authority(&self, authority: Authority) {
        if let Ok(parts) = &self.0 {
            parts.writer.set_authority(authority);
        }
    }

    fn void_writes(&self) {
        if let Ok(parts) = &self.0 {
            parts.observer.void_writes();
        }
    }

    fn recheck(&self, pod: &PodId) {
        if let Ok(parts) = &self.0 {
            parts.observer.note_refused_connection(pod);
        }
    }
}
