//! What a member and the leader tell each other.
//!
//! Two versions of wakegate meet in every rollout, so a missing field has a default and an unknown
//! one is skipped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::app::{Load, PodId, Sample, Scaling, WorkloadState};
use crate::autoscaler::Plan;

/// A replica: the name of its pod.
pub type Name = Arc<str>;

/// One set of pods, by a name that every replica gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub Arc<str>);

/// From a member. A session opens with a report on everything it has, and then a beat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemberMessage {
    Report(Key, Box<Report>),
    #[serde(rename = "Beat")]
    Heartbeat {
        stopping: bool,
    },
    /// It has no request open and will take no other.
    #[serde(rename = "Farewell")]
    Leave,
}

/// From the leader. A session opens with an order on everything that needs one, and then a beat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeaderMessage {
    #[serde(rename = "Order")]
    Assignment(Key, Assignment),
    /// `settled` once the leader has heard every member, and so can give out shares.
    #[serde(rename = "Beat")]
    Heartbeat { settled: bool },
}

/// One revision on one replica. It stands until the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Read after the gate was given the order `acked`.
    pub load: Load,
    /// The latest, if any has been taken since the revision woke.
    pub sample: Option<Sample>,
    /// The hard limit as this replica knows it; 0 is none.
    pub limit: u32,
    /// Under a limit, the pods that it would send to.
    pub usable: Vec<PodId>,
    /// It is raising the scale from zero, or has just done so.
    pub waking: bool,
    /// The shares that its gate has.
    pub shares: Vec<(PodId, u32)>,
    #[serde(rename = "seen")]
    pub acked: u64,
}

impl Report {
    /// For a gate that has been given `workload` and `draining`, and has then been found to have `load`.
    pub fn new(
        load: Load,
        scaling: &Scaling,
        workload: &WorkloadState,
        draining: &[PodId],
    ) -> Self {
        let limit = scaling.concurrency_limit;
        let refused = load.pods.iter().filter(|pod| pod.refused).map(|pod| &pod.id);
        let out: BTreeSet<_> = refused.chain(draining).collect();
        let ready = workload.ready().filter(|_| limit > 0);
        let usable = ready.map(|pod| &pod.id).filter(|id| !out.contains(id)).cloned().collect();
        Self { load, limit, usable, ..Self::default() }
    }

    /// Whether it says no more than having no report would.
    pub(super) fn is_blank(&self) -> bool {
        let Self { load, waking, shares, .. } = self;
        load.pods.is_empty() && !load.calls_for_pods() && !waking && shares.is_empty()
    }

    /// Without what changes by the mere passing of time.
    pub(super) fn timeless(&self) -> Self {
        let mut report = self.clone();
        (report.load.idle_for, report.load.oldest_wait) = (Duration::ZERO, Duration::ZERO);
        report.sample = self.sample.map(|sample| match sample.concurrency {
            0.0 if sample.arrivals == 0 => Sample::default(),
            _ => sample,
        });
        report
    }
}

/// What one replica may do with one revision. It stands until the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    /// Rises with each change of `shares` or of the draining pods, which must be acknowledged.
    pub seq: u64,
    pub shares: Vec<(PodId, u32)>,
    /// Drained pods that the leader has seen go, and that some replica's watch still shows.
    pub departed: Vec<PodId>,
    /// `None` while the revision sleeps.
    #[serde(rename = "verdict")]
    pub decision: Option<ScaleDecision>,
}

/// The part of the autoscaler's plan that every replica needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScaleDecision {
    pub desired: u32,
    pub reason: String,
    pub failed: bool,
    pub draining: Vec<PodId>,
}

impl ScaleDecision {
    /// `None` for a revision that sleeps or is never scaled, which every replica can see for itself.
    pub fn of(plan: &Plan) -> Option<Self> {
        let Plan { desired, explanation, failed, draining, .. } = plan;
        (plan.next.is_some() || !draining.is_empty()).then(|| Self {
            desired: *desired,
            reason: explanation.to_string(),
            failed: *failed,
            draining: draining.clone(),
        })
    }
}
