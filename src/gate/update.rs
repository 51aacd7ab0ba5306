//! What the control plane tells a gate.

use super::queue::Refusal;
use crate::app::{Hold, Pod, PodId, Scaling};

pub struct GateUpdate<'a> {
    pub pods: &'a [Pod],
    pub desired: u32,
    /// These pods get no new requests.
    pub draining: &'a [PodId],
    /// This is the part of `concurrency_limit` that this replica may use on each pod. If there is a
    /// limit, a pod that is left out gets no requests.
    pub shares: &'a [(PodId, u32)],
    pub scaling: &'a Scaling,
    pub hold: &'a Hold,
    /// If this is set and no pod is ready, requests are refused rather than queued.
    pub closed: Option<Refusal>,
}
