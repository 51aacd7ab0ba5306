//! The reasons for which wakegate answers a request itself. No text says anything about the
//! cluster.

use crate::gate::{Outcome, Refusal};
use crate::proxy::budget::BudgetExceeded;
use crate::proxy::hold::HoldError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Malformed(&'static str),
    HeadersTooLarge,
    TargetTooLong,
    Connect,
    /// The pod gave a plain success to an upgrade over HTTP/2, where that would mean a tunnel.
    UpgradeIgnored,
    Loop,
    NoRoute,
    Refused(Refusal),
    /// This App has the most connections, and they are running out.
    TooManyConnections,
    /// The memory budget is full, and this App has more than its share of it.
    MemoryFull,
    HoldTimeout,
    /// A browser has waited long enough for the waiting page.
    Starting,
    ResponseTimeout,
    /// A gRPC call's own deadline passed while it was held.
    Deadline,
    SlowUpload,
    /// The client broke off its upload.
    Abandoned,
    /// The pod lacks the route's port, or there is nothing to verify it against.
    Misconfigured,
    PodTls,
    PodFailed,
}

impl From<HoldError> for Failure {
    fn from(error: HoldError) -> Self {
        match error {
            HoldError::Refused(refusal) => Self::Refused(refusal),
            HoldError::TimedOut => Self::HoldTimeout,
            HoldError::DeadlineExceeded => Self::Deadline,
        }
    }
}

impl From<BudgetExceeded> for Failure {
    fn from(_: BudgetExceeded) -> Self {
        Self::MemoryFull
    }
}

impl Failure {
    /// Returns the status, the error type of RFC 9209, and the text.
    pub fn describe(self) -> (u16, &'static str, &'static str) {
        use Refusal::{Asleep, FailedStart, QueueFull, Removed, Stopping};
        match self {
            Self::Malformed(why) => (400, "http_request_error", why),
            Self::Abandoned => (400, "http_request_error", "the request ended too soon"),
            Self::UpgradeIgnored => {
                (400, "http_upgrade_failed", "the app did not take the upgrade")
            }
            Self::NoRoute => (404, "destination_not_found", "no app has this host and path"),
            Self::Connect => (405, "http_request_error", "CONNECT is not supported"),
            Self::SlowUpload => (408, "http_request_error", "the request's body came too slowly"),
            Self::TargetTooLong => (414, "http_request_error", "the request's target is too long"),
            Self::HeadersTooLarge => (431, "http_request_error", "the request's head is too large"),
            Self::PodFailed => (502, "http_response_incomplete", "the app gave no valid answer"),
            Self::PodTls => (502, "tls_protocol_error", "the app could not be verified"),
            Self::Misconfigured => (502, "proxy_configuration_error", "the app is misconfigured"),
            Self::Refused(QueueFull) => {
                (503, "connection_limit_reached", "too many requests are waiting for this app")
            }
            Self::TooManyConnections => {
                (503, "connection_limit_reached", "this app has too many connections")
            }
            Self::MemoryFull => {
                (503, "connection_limit_reached", "the proxy has no memory left for this app")
            }
            Self::Refused(FailedStart) => {
                (503, "destination_unavailable", "the app failed to start")
            }
            Self::Refused(Removed) => (503, "destination_unavailable", "the app has been removed"),
            Self::Refused(Asleep) => (503, "destination_unavailable", "the app is asleep"),
            Self::Refused(Stopping) => (503, "destination_unavailable", "the proxy is stopping"),
            Self::Starting => (503, "destination_unavailable", "the app is starting"),
            Self::HoldTimeout | Self::Deadline => {
                (504, "connection_timeout", "the app was not ready in time")
            }
            Self::ResponseTimeout => {
                (504, "http_response_timeout", "the app did not answer in time")
            }
            Self::Loop => {
                (508, "proxy_loop_detected", "the request keeps coming back to the proxy")
            }
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Malformed(_)
            | Self::HeadersTooLarge
            | Self::TargetTooLong
            | Self::Connect
            | Self::UpgradeIgnored
            | Self::Loop
            | Self::NoRoute => Outcome::BadRequest,
            Self::Refused(Refusal::QueueFull) | Self::TooManyConnections | Self::MemoryFull => {
                Outcome::QueueFull
            }
            Self::Refused(Refusal::FailedStart) => Outcome::FailedStart,
            Self::Refused(Refusal::Removed) => Outcome::Removed,
            Self::Refused(Refusal::Asleep) => Outcome::Asleep,
            Self::Refused(Refusal::Stopping) => Outcome::Shutdown,
            Self::Starting => Outcome::WaitingPage,
            Self::HoldTimeout => Outcome::HoldTimeout,
            Self::ResponseTimeout => Outcome::ResponseTimeout,
            Self::SlowUpload => Outcome::Stalled,
            Self::Abandoned | Self::Deadline => Outcome::Cancelled,
            Self::Misconfigured | Self::PodTls | Self::PodFailed => Outcome::PodFailed,
        }
    }
}
