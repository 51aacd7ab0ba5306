//! One request's stay at a revision. However it ends, it is counted once and leaves nothing behind.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::alternatives::Alternatives;
use super::context::DownstreamConnection;
use crate::gate::{Outcome, Permit};
use crate::proxy::Target;
use crate::telemetry::{RequestEnd, RequestTelemetry};

pub(crate) struct RequestGuard {
    pub client: Rc<DownstreamConnection>,
    pub target: Arc<Target>,
    pub arrived: Instant,
    /// When it got its latest permit.
    pub released: Instant,
    /// Saves reading the clock again, where the end of its answer has been timed.
    pub ended: Option<Instant>,
    pub was_held: bool,
    /// It does not count as demand.
    pub passive: bool,
    /// A pod got it and gave no answer, so it may have been processed.
    pub maybe_processed: bool,
    pub permit: Option<Permit>,
    /// `None` for as long as an end would mean that the connection ended first.
    pub outcome: Option<Outcome>,
    /// Of the answer, once it has begun, and of its body so far.
    pub status: Option<StatusCode>,
    pub bytes: u64,
    /// Only with the access log or traces on.
    pub note: Option<Box<RequestTelemetry>>,
}

impl RequestGuard {
    pub fn begin(client: Rc<DownstreamConnection>, target: Arc<Target>, passive: bool) -> Self {
        let arrived = Instant::now();
        client.begin_request();
        if !passive {
            target.gate.arrive(arrived);
        }
        let (released, was_held) = (arrived, false);
        Self {
            client,
            target,
            arrived,
            released,
            ended: None,
            was_held,
            passive,
            maybe_processed: false,
            permit: None,
            outcome: None,
            status: None,
            bytes: 0,
            note: None,
        }
    }

    /// A request that may have been processed has none: a fallback would give it to a second App,
    /// and the waiting page would have the browser send it again.
    pub fn alternatives(&self) -> Option<&Arc<Alternatives>> {
        self.target.alternatives.as_ref().filter(|_| !self.passive && !self.maybe_processed)
    }

    pub fn pod(&self) -> &str {
        self.permit.as_ref().map_or("none", |permit| &permit.endpoint().name)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let now = self.ended.unwrap_or_else(Instant::now);
        let unfinished = if self.client.was_cut() { Outcome::Stalled } else { Outcome::Cancelled };
        let outcome = self.outcome.unwrap_or(unfinished);
        if outcome == Outcome::Cancelled {
            self.client.count_cancellation();
            if self.client.worker.cancellation_lines.take() {
                let after = Duration::from_millis((now - self.arrived).as_millis() as u64);
                let (revision, pod) = (&self.target.id, self.pod());
                tracing::info!(%revision, pod, ?after, "request cancelled by its client");
            }
        }

        // A request that never got a permit was held until now.
        let released = if self.permit.is_some() { self.released } else { now };
        let gate = &self.target.gate;
        let held = self.was_held.then(|| released - self.arrived);
        gate.record(outcome, now - self.arrived, held);
        if let Some(note) = self.note.take() {
            note.end(&RequestEnd {
                revision: Some(&self.target.id),
                pod: self.permit.as_ref().map(|permit| &*permit.endpoint().name),
                outcome: outcome.label(),
                failed: outcome.is_failure(),
                status: self.status,
                bytes: self.bytes,
                duration: now - self.arrived,
                held,
            });
        }
        if !self.passive {
            gate.leave(now, outcome.is_pod_response().then(|| now - released));
        }
        self.client.end_request(now);
    }
}
