//! Calls to the API server. Each has a deadline, and none is retried unless its caller does so.

mod api;
mod error;
mod fair;
mod layers;
mod write;

pub use api::{Api, DEADLINE, RateLimit};
pub use error::ApiError;
pub use layers::Priority;
pub use write::Write;
