//! The document at `/status`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::cold_starts::ColdStart;
use super::{Decision, Problem, Replicas, RevisionEntry, StatusRegistry};
use crate::revision::PodPhase;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub revisions: Vec<RevisionDocument>,
    pub problems: Vec<Problem>,
    /// Absent without `--peers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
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
    pub pods: Vec<PodDocument>,
    pub warnings: Vec<String>,
    /// The recent ones, oldest first.
    pub decisions: Vec<Decision>,
    /// The latest that this replica began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_cold_start: Option<ColdStart>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodDocument {
    pub name: Arc<str>,
    pub state: PodPhase,
    pub address: Option<SocketAddr>,
    pub in_flight: u32,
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
        let snapshot = entry.snapshot();
        let status = &snapshot.status;
        let pods = status.pods.iter().map(|pod| PodDocument {
            name: pod.name.clone(),
            state: pod.phase,
            address: pod.address,
            in_flight: open.get(&pod.id).copied().unwrap_or(0),
        });
        Self {
            namespace: snapshot.id.app.namespace.clone(),
            app: snapshot.id.app.name.clone(),
            revision: snapshot.id.name.clone(),
            desired: status.desired,
            ready: status.ready,
            in_flight: load.in_flight,
            held: load.held,
            requests: entry.gate.metrics().total(),
            reason: status.reason.to_string(),
            retiring: status.retiring,
            pods: pods.collect(),
            warnings: status.warnings.iter().map(ToString::to_string).collect(),
            decisions: snapshot.decisions.iter().cloned().collect(),
            last_cold_start: snapshot.cold_starts.as_ref().and_then(|all| all.last.clone()),
        }
    }
}
