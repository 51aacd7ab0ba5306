//! Calls to the API server. Each has a deadline, and none is retried unless its caller does so.

mod api;
mod call_metrics;
mod error;
mod fair;
mod write;

pub use api::{Api, CallClass, DEADLINE, Page, Priority};
pub use error::ApiError;
pub use write::Write;
