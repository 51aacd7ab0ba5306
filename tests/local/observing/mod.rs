//! Metrics, the access log, traces and the status page.

mod access_log;
mod gaps;
mod metrics;
mod page;
mod prometheus;
mod traces;

use crate::support::{App, BINARY};

/// The sample app, which takes `millis` to start listening.
fn slow_starter(name: &str, millis: u64) -> App {
    let script = format!("sleep {}; exec \"$0\" sample", millis as f64 / 1000.0);
    App::command(name, &["sh", "-c", &script, BINARY])
}
