//! The Kubernetes backend against an API server that fails, hangs and changes on command.

#![cfg(test)]

#[path = "../support/mod.rs"]
mod support;

mod blockers;
mod call_rates;
mod faults;
mod marks;
mod server;
mod store;
mod tenant;
