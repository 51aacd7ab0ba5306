//! What the control loop has to report, kept where the admin port can read it without waiting.

mod cold_starts;
mod document;
mod heartbeat;
mod registry;

pub use cold_starts::PHASES;
pub use document::{Decision, PodPhase, Problem, Replicas, RevisionDocument, Status};
pub use heartbeat::Heartbeat;
pub use registry::{PodRecord, RevisionEntry, RevisionSnapshot, StatusRegistry, WRITE_RESULTS};
