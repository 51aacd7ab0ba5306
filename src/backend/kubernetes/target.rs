//! The workload that a revision names, and what every part of its backend needs to reach it.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use crate::app::{self, AppId, Blocker, Revision};
use crate::backend::OnChange;
use crate::cluster::{Api, Cluster, Health, Object, Owner, RateLimit, Subscription, Workload};

/// Displayed as "Deployment shop".
pub struct Target {
    pub cluster: Rc<Cluster>,
    /// The name of its App.
    pub app: Arc<str>,
    pub revision: Arc<Revision>,
    pub spec: Arc<app::Workload>,
    pub kind: WorkloadKind,
    pub watch: Subscription<Workload>,
    /// Has the workload's state computed again. Watches and tasks call it when they have news. It
    /// reads every part of the backend, so none may be borrowed at the time.
    pub refresh: OnChange,
}

impl Target {
    pub fn new(
        cluster: &Rc<Cluster>,
        app: &AppId,
        revision: &Arc<Revision>,
        spec: Arc<app::Workload>,
        refresh: OnChange,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            app: app.name.clone(),
            revision: revision.clone(),
            kind: WorkloadKind::new(&spec.api_version, &spec.kind),
            watch: cluster.workload(&app.namespace, &spec, refresh.clone()),
            spec,
            refresh,
        }
    }

    pub fn api(&self) -> &Api {
        self.cluster.api()
    }

    pub fn namespace(&self) -> &str {
        self.watch.namespace()
    }

    /// Waits until this App's share of `limit` allows another call.
    pub async fn throttle(&self, limit: RateLimit) {
        self.api().throttle(limit, &[self.namespace(), &self.app]).await;
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.spec.kind, self.spec.name)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    Custom,
}

impl WorkloadKind {
    fn new(api_version: &str, kind: &str) -> Self {
        match (api_version, kind) {
            ("apps/v1", "Deployment") => Self::Deployment,
            ("apps/v1", "ReplicaSet") => Self::ReplicaSet,
            ("apps/v1", "StatefulSet") => Self::StatefulSet,
            _ => Self::Custom,
        }
    }

    pub fn of(owner: &Owner) -> Self {
        Self::new(&owner.api_version, &owner.kind)
    }
}

/// The blocker for a scale-down that relies on a watch, unless that watch is live. `rights` is what
/// the watch needs, as in "list and watch Services".
pub fn watch_blocker<T: Object>(watch: &Subscription<T>, rights: &'static str) -> Option<Blocker> {
    match watch.health() {
        Health::Live => None,
        Health::Down { why, refused: true } => Some(Blocker::Unreadable { rights, cause: why }),
        Health::Starting | Health::Behind | Health::Down { .. } => Some(Blocker::Stale),
    }
}
