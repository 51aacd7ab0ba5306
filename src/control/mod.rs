//! App sources, and the loop that joins the parts.
//!
//! All but the reading of files runs on one thread, and only when something has changed or a
//! deadline has come.

mod admission;
mod engine;
pub mod files;
mod operator;
mod roster;
mod route_publisher;
mod server;
mod signals;
mod source;
mod unit;

pub use operator::Config as ClusterConfig;
pub use server::{Options, serve};
pub use source::Source;
