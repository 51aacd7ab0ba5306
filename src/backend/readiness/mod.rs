//! Probes a pod until it is ready, and for as long as it stays so.

mod interval;
mod mesh;
mod probed_pod;
mod probing;

pub use mesh::until_reached;
pub use probed_pod::ProbedPod;
pub use probing::{until_failing, until_passing};
