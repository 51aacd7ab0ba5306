//! Runs several replicas in simulated time, with the real gate, reconciler and shares, over a
//! simulated network.
//!
//! `WAKEGATE_HISTORIES=N` multiplies the number of random histories, and `WAKEGATE_SEED=N` runs one.

#![cfg(test)]

mod extreme_values;
mod faults;
mod histories;
mod network;
mod node;
mod promises;
mod workload;
mod world;
