//! The read-only admin port: health, status, metrics and the status page.

mod board;
mod cold_starts;
mod documents;
mod health;
mod hosts;
mod listener;
mod metrics;
mod overview;
mod pages;
mod renderer;
mod status;

pub use board::{Entry, PodRecord, Record, StatusRegistry};
pub use hosts::Hosts;
pub use listener::spawn;
pub use status::{Decision, PodPhase, Problem, Replicas, RevisionStatus, Status};
