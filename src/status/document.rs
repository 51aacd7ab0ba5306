//! The document at `/status`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::cold_starts::ColdStart;
use super::{RevisionEntry, StatusRegistry};
use crate::app::AppId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub revisions: Vec<RevisionDocument>,
    pub problems: Vec<Problem>,
    /// Absent without `--peers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
}

/// This replica among the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replicas {
    pub name: Arc<str>,
    /// A leader has been in a position to give it shares, which it needs to be ready.
    pub joined: bool,
    /// `None` while no leader is being heard.
    pub leader: Option<Arc<str>>,
    /// On the leader: the replicas that it is waiting for. Nothing is scaled down meanwhile.
    pub unheard: Vec<Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionDocument {
    pub namespace: Arc<str>,
    pub app: Arc<str>,
    pub revision: Arc<str>,
    pub desired: u32,
    pub ready: u32,
    pub in_flight: u32,
    pub held: u32,
    /// How many have ended on this replica.
    pub requests: u64,
    pub reason: String,
    /// It has left its App, and is finishing its requests.
    pub retiring: bool,
    pub pods: Vec<PodStatus>,
    pub warnings: Vec<String>,
    /// The recent ones, oldest first.
    pub decisions: Vec<Decision>,
    /// The latest that this replica began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_cold_start: Option<ColdStart>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub name: Arc<str>,
    pub state: PodPhase,
    pub address: Option<SocketAddr>,
    pub in_flight: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodPhase {
    Unready,
    Ready,
    Draining,
    Terminating,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// RFC 3339.
    pub time: String,
    pub desired: u32,
    pub reason: Arc<str>,
}

/// Why a file, an App or a certificate is not in use. A file's problem may belong to no App.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub namespace: Option<Arc<str>>,
    pub app: Option<Arc<str>>,
    pub message: String,
}

impl Problem {
    pub fn new(app: Option<&AppId>, message: String) -> Self {
        let (namespace, app) = app.map(|id| (id.namespace.clone(), id.name.clone())).unzip();
        Self { namespace, app, message }
    }

    pub fn subject(&self) -> Option<AppId> {
        Some(AppId::new(self.namespace.as_ref()?, self.app.as_ref()?))
    }
}

impl Status {
    pub fn of(statuses: &StatusRegistry) -> Self {
        let revisions =
            statuses.entries().iter().map(|entry| RevisionDocument::of(entry)).collect();
        Self { revisions, problems: statuses.problems(), replicas: statuses.replicas() }
    }
}

impl RevisionDocument {
    pub fn of(entry: &RevisionEntry) -> Self {
        let load = entry.gate.load(Instant::now());
        let open: HashMap<_, _> = load.pods.iter().map(|pod| (&pod.id, pod.in_flight)).collect();
        let record = entry.snapshot();
        let pods = record.pods.iter().map(|pod| PodStatus {
            name: pod.name.clone(),
            state: pod.phase,
            address: pod.address,
            in_flight: open.get(&pod.id).copied().unwrap_or(0),
        });
        Self {
            namespace: record.id.app.namespace.clone(),
            app: record.id.app.name.clone(),
            revision: record.id.name.clone(),
            desired: record.desired,
            ready: record.ready,
            in_flight: load.in_flight,
            held: load.held,
            requests: entry.gate.metrics().total(),
            reason: record.reason.to_string(),
            retiring: record.retiring,
            pods: pods.collect(),
            warnings: record.warnings.clone(),
            decisions: record.decisions.iter().cloned().collect(),
            last_cold_start: record.cold_starts.as_ref().and_then(|all| all.last.clone()),
        }
    }
}
