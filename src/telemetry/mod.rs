//! What is told of single requests: the access log and traces. Both are off unless asked for.
//!
//! Like the log, they are set up once for the process, so a request pays one branch to find them off.

mod access;
mod exporter;
pub mod recorder;
mod request;
mod traces;
mod writer;

use std::sync::OnceLock;

pub use access::AccessLog;
pub use request::{ClientInfo, RequestEnd, RequestTelemetry};

use traces::Traces;

static TELEMETRY: OnceLock<Telemetry> = OnceLock::new();

struct Telemetry {
    access: Option<AccessLog>,
    traces: Option<Traces>,
}

/// Sends what is left when it is dropped, and gives up soon on a reader that does not take it.
pub struct Guard(());

/// Traces are on if the `OTEL_*` variables name an endpoint.
pub fn start(access: Option<AccessLog>) -> Guard {
    // The variables may be meant for a whole cluster, so a bad one does not stop the traffic.
    let traces = Traces::from_env().unwrap_or_else(|error| {
        tracing::error!("traces are off: {error}");
        None
    });
    if access.is_some() || traces.is_some() {
        TELEMETRY.get_or_init(|| Telemetry { access, traces });
    }
    Guard(())
}

impl Drop for Guard {
    fn drop(&mut self) {
        let Some(Telemetry { access, traces }) = TELEMETRY.get() else { return };
        access.iter().for_each(|access| access.writer.flush());
        traces.iter().for_each(Traces::flush);
    }
}
