//! The pods of a Kubernetes workload.
//!
//! The shared watches call [`Shared::refresh`], which works out the fleet anew. A revision at zero
//! has no task of its own.

mod admission;
mod audit;
mod bypass;
mod claims;
mod evidence;
mod fence;
mod marks;
mod owners;
mod ports;
mod scale;
mod starts;
mod tracked;
mod view;
mod write;

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

use super::{Authority, Backend, OnChange, ScaleError};
use crate::app::{self, Interner, PodId, Revision, RevisionId, ScaleChange, WorkloadState};
use crate::cluster::{self, Autoscaler, Cluster, Selector, Subscription, Workload};
use crate::sync::Task;
use bypass::Bypasses;
use claims::Claims;
use fence::Fence;
use owners::Owners;
use scale::KnownScale;
use tracked::Tracked;
use write::Deferral;

/// Nearly all sleeping revisions have the same one.
static FLEETS: Interner<WorkloadState> = Interner::empty();

/// Holds the reason instead, for a revision that can never have pods.
pub struct Kubernetes(Result<Rc<Shared>, String>);

struct Shared {
    cluster: Rc<Cluster>,
    /// The name of its App.
    app: Arc<str>,
    revision: Arc<Revision>,
    target: Arc<app::Workload>,
    flavor: Flavor,
    on_change: OnChange,
    workload: Subscription<Workload>,
    autoscalers: Subscription<Autoscaler>,
    pods: RefCell<Subscription<cluster::Pod>>,
    /// `None` once the backend has been dropped, which ends its tasks.
    state: RefCell<Option<State>>,
    fleet: RefCell<Arc<WorkloadState>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flavor {
    Deployment,
    ReplicaSet,
    StatefulSet,
    Custom,
}

#[derive(Default)]
struct State {
    scale: KnownScale,
    selector: Option<Selector>,
    owners: Owners,
    pods: BTreeMap<Arc<str>, Tracked>,
    bypasses: Bypasses,
    claims: Claims,
    /// The scale has been seen at zero, so no pod is from before wakegate had the workload.
    has_slept: bool,
    authority: Authority,
    /// Signals each new plan. Every lower scale that is being written holds a receiver.
    plans: Option<watch::Sender<()>>,
    backoff: Option<Box<Deferral>>,
    fence: Option<Box<Fence>>,
    audit: Option<Task>,
    /// Why a StatefulSet cannot create pods, which only its events tell.
    refusal: Option<Box<str>>,
}

impl Kubernetes {
    pub fn new(
        cluster: &Rc<Cluster>,
        id: &RevisionId,
        revision: &Arc<Revision>,
        on_change: OnChange,
    ) -> Self {
        let namespace = &id.app.namespace;
        let target = revision.workload.clone().ok_or_else(|| format!("{id} names no workload"));
        Self(cluster.admit(namespace).and(target).map(|target| {
            let shared = Rc::new_cyclic(|weak: &Weak<Shared>| {
                let refresh = Shared::refresher(weak.clone());
                Shared {
                    cluster: cluster.clone(),
                    app: id.app.name.clone(),
                    revision: revision.clone(),
                    flavor: Flavor::of(&target.api_version, &target.kind),
                    on_change,
                    workload: cluster.workload(namespace, &target, refresh.clone()),
                    autoscalers: cluster.autoscalers(namespace, &target, refresh.clone()),
                    pods: RefCell::new(cluster.pods(namespace, refresh)),
                    target,
                    state: RefCell::new(Some(State::default())),
                    fleet: RefCell::default(),
                }
            });
            shared.refresh();
            shared
        }))
    }
}

impl Flavor {
    fn of(api_version: &str, kind: &str) -> Self {
        match (api_version, kind) {
            ("apps/v1", "Deployment") => Self::Deployment,
            ("apps/v1", "ReplicaSet") => Self::ReplicaSet,
            ("apps/v1", "StatefulSet") => Self::StatefulSet,
            _ => Self::Custom,
        }
    }
}

impl State {
    /// The pods that count towards the scale.
    fn members(&self) -> Vec<Rc<cluster::Pod>> {
        self.pods.values().map(|pod| &pod.info).filter(|pod| !pod.terminating).cloned().collect()
    }
}

impl Shared {
    fn refresher(this: Weak<Self>) -> OnChange {
        Rc::new(move || {
            if let Some(this) = this.upgrade() {
                this.refresh();
            }
        })
    }

    fn refresh(self: &Rc<Self>) {
        self.update(|_| ());
    }

    /// Changes the state, and brings the fleet in line with it and with the watches.
    fn update(self: &Rc<Self>, change: impl FnOnce(&mut State)) {
        let news = self.with_state(|state| {
            let template = state.scale.template();
            change(state);
            let fleet = self.view(state);
            (fleet != **self.fleet.borrow() || state.scale.template() != template).then_some(fleet)
        });
        if let Some(fleet) = news.flatten() {
            self.fleet.replace(FLEETS.intern(fleet));
            (self.on_change)();
        }
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        self.state.borrow_mut().as_mut().map(work)
    }

    fn namespace(&self) -> &str {
        self.workload.namespace()
    }

    /// Whose share of the API server its calls come out of.
    fn owner(&self) -> [&str; 2] {
        [self.namespace(), &self.app]
    }

    /// "Deployment shop".
    fn title(&self) -> String {
        format!("{} {}", self.target.kind, self.target.name)
    }
}

impl Backend for Kubernetes {
    fn workload_state(&self) -> Arc<WorkloadState> {
        match &self.0 {
            Ok(shared) => shared.fleet.borrow().clone(),
            Err(problem) => Arc::new(WorkloadState {
                synced: true,
                problem: Some(problem.clone()),
                ..WorkloadState::default()
            }),
        }
    }

    fn template(&self) -> u64 {
        let shared = self.0.as_ref().ok();
        shared.and_then(|shared| shared.with_state(|state| state.scale.template())).unwrap_or(0)
    }

    fn scale(&self, change: ScaleChange) -> LocalBoxFuture<'static, Result<(), ScaleError>> {
        let shared = self.0.clone();
        Box::pin(async move { shared.map_err(ScaleError::Refused)?.write(&change).await })
    }

    fn set_authority(&self, authority: Authority) {
        if let Ok(shared) = &self.0 {
            shared.with_state(|state| {
                state.authority = authority;
                state.plans.as_ref().inspect(|plans| plans.send_replace(()));
            });
        }
    }

    fn void_writes(&self) {
        if let Ok(shared) = &self.0 {
            shared.fence();
        }
    }

    fn recheck(&self, pod: &PodId) {
        if let Ok(shared) = &self.0 {
            shared.update_pod(&pod.0, Tracked::note_refusal);
        }
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if let Ok(shared) = &self.0 {
            shared.state.take();
        }
    }
}
