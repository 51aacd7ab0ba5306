//! The one status of a revision, from which the admin port, the App's status and the log are made.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Floor, Warning};
use crate::app::{Pod, PodId, PodState};
use crate::autoscaler::{Cause, Explanation, Note};

/// The status does not name its revision, so that all sleeping revisions can share one copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RevisionStatus {
    pub desired: u32,
    pub ready: u32,
    /// The scale as last read or written.
    pub scale: Option<u32>,
    pub reason: Reason,
    pub warnings: Vec<Warning>,
    pub pods: Vec<PodStatus>,
    /// Starts fail and no pod is ready, so requests are answered rather than held.
    pub failed: bool,
    /// The revision has been removed from its App.
    pub retiring: bool,
    /// The revision has been removed and has nothing more to do, so it may be dropped.
    pub retired: bool,
    /// The backend's first look at the workload has ended.
    pub synced: bool,
    /// The backend's view may be out of date.
    pub stale: bool,
    /// The pod template that has had its initial scale, where there is one to have.
    pub initialized_template: Option<u64>,
}

impl RevisionStatus {
    /// Whether it has pods or is getting them, and so needs its dependencies.
    pub fn is_up(&self) -> bool {
        self.desired > 0 || self.scale > Some(0) || !self.pods.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reason {
    pub(super) basis: Basis,
    pub(super) floors: Vec<Floor>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Basis {
    #[default]
    JustLoaded,
    Own(Explanation),
    /// The leader's reason, which travels as text because replicas of two versions meet.
    Leader(String),
    AppDeleted,
}

impl Reason {
    pub fn cause(&self) -> Cause {
        match &self.basis {
            Basis::JustLoaded => Cause::Unread,
            Basis::Own(explanation) => explanation.cause(),
            Basis::Leader(_) => Cause::Following,
            Basis::AppDeleted => Cause::Deleted,
        }
    }

    /// Why pods are slow to come, if that is part of the reason.
    pub fn obstacle(&self) -> Option<&Note> {
        let Basis::Own(explanation) = &self.basis else { return None };
        explanation.notes.iter().find(|note| matches!(note, Note::Obstacle(_)))
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.basis {
            Basis::JustLoaded => f.write_str("just loaded"),
            Basis::Own(explanation) => explanation.fmt(f),
            Basis::Leader(text) => f.write_str(text),
            Basis::AppDeleted => f.write_str("the App was deleted; finishing its open requests"),
        }?;
        self.floors.iter().try_for_each(|floor| write!(f, "; {floor}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodStatus {
    pub id: PodId,
    pub name: Arc<str>,
    pub phase: PodPhase,
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodPhase {
    Unready,
    Ready,
    /// The pod is ready, but fails more of its requests than the other pods do.
    Ejected,
    Draining,
    Terminating,
}

impl PodStatus {
    pub(super) fn new(pod: &Pod) -> Self {
        let phase = match pod.state {
            PodState::Ready => PodPhase::Ready,
            PodState::Unready => PodPhase::Unready,
            PodState::Terminating => PodPhase::Terminating,
        };
        let address = pod.address.as_ref().map(|address| address.socket());
        Self { id: pod.id.clone(), name: pod.name.clone(), phase, address }
    }

    pub(super) fn draining(self) -> Self {
        match self.phase {
            PodPhase::Terminating => self,
            _ => Self { phase: PodPhase::Draining, ..self },
        }
    }
}
