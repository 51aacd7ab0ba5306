//! Probes a pod until it is ready, and for as long as it stays so.

mod mesh;
mod pace;
mod probing;
mod tracked;

pub use mesh::until_reached;
pub use probing::{until_failing, until_passing};
pub use tracked::Tracked;
