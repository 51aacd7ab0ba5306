//! What the control loop needs to know after it has published the routes.

use std::collections::HashSet;

use crate::app::AppId;
use crate::status::Problem;

#[derive(Default)]
pub struct PublishReport {
    pub problems: Vec<Problem>,
    /// Whether some Secret has not been read yet.
    pub secrets_pending: bool,
    /// Whether the port of some Service could not be opened, so that publishing should be retried.
    pub bind_failed: bool,
    /// The Apps that some callers cannot reach, because a port, a certificate or a CA is missing.
    pub out_of_service: Vec<AppId>,
    /// The Apps that are a dependency or a fallback of another.
    pub referenced: HashSet<AppId>,
}
