//! Process-wide metrics, and what is reported of single requests: the access log and traces.
//!
//! The last two are off by default. They are set up once for the process, so that a request pays
//! only one branch to find them off.

mod access;
mod exporter;
pub mod process_output;
mod record;
pub mod recorder;
mod request;
mod traces;
mod writer;

pub use access::AccessLog;
pub use record::{ClientInfo, RequestEnd};
pub use request::{Guard, RequestTelemetry, start};
pub use writer::Writer;
