//! The answers that wakegate makes itself. None of them says anything about the cluster.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};

use super::grpc;
use super::response::ResponseBody;
use crate::gate::{Outcome, Refusal};
use crate::proxy::budget::BudgetExceeded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Malformed(&'static str),
    HeadersTooLarge,
    TargetTooLong,
    Connect,
    NoRoute,
    Refused(Refusal),
    /// This App has the most connections, and they are running out.
    TooManyConnections,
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

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<BudgetExceeded> for Failure {
    fn from(_: BudgetExceeded) -> Self {
        Self::Refused(Refusal::QueueFull)
    }
}

/// What an answer must know of its request.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseFormat {
    grpc: Option<grpc::ContentType>,
    head_only: bool,
    http1: bool,
}

impl ResponseFormat {
    pub fn of(head: &http::request::Parts) -> Self {
        Self {
            grpc: grpc::content_type(head),
            head_only: head.method == Method::HEAD,
            http1: head.version < Version::HTTP_2,
        }
    }

    pub fn is_grpc(self) -> bool {
        self.grpc.is_some()
    }

    pub fn set_body(self, response: &mut Response<ResponseBody>, body: Bytes) {
        if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            response.headers_mut().remove(CONTENT_LENGTH);
        } else {
            response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        }
        let is_sent = !self.head_only && !body.is_empty();
        *response.body_mut() =
            if is_sent { ResponseBody::own(body) } else { ResponseBody::default() };
    }
}

impl Failure {
    /// The status, the error type of RFC 9209, and the text.
    fn describe(self) -> (u16, &'static str, &'static str) {
        use Refusal::{Asleep, FailedStart, QueueFull, Removed, Stopping};
        match self {
            Self::Malformed(why) => (400, "http_request_error", why),
            Self::Abandoned => (400, "http_request_error", "the request ended too soon"),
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
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Malformed(_)
            | Self::HeadersTooLarge
            | Self::TargetTooLong
            | Self::Connect
            | Self::NoRoute => Outcome::BadRequest,
            Self::Refused(Refusal::QueueFull) | Self::TooManyConnections => Outcome::QueueFull,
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

    pub fn to_response(self, format: ResponseFormat) -> Response<ResponseBody> {
        let (status, error, text) = self.describe();
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = Response::new(ResponseBody::default());
        let headers = response.headers_mut();
        if let Ok(value) = HeaderValue::try_from(format!("wakegate; error={error}")) {
            headers.insert(HeaderName::from_static("proxy-status"), value);
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        // After these, what follows on the connection cannot be trusted, or is not wanted.
        if format.http1
            && matches!(self, Self::Malformed(_) | Self::SlowUpload | Self::TooManyConnections)
        {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(content_type) = format.grpc {
            grpc::set_status(headers, content_type, status, text);
            return response;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        *response.status_mut() = status;
        format.set_body(&mut response, format!("{text}\n").into());
        response
    }

    /// The whole answer, for a connection that hyper has given up on.
    pub fn to_http1(self) -> String {
        let response =
            self.to_response(ResponseFormat { grpc: None, head_only: true, http1: false });
        let mut text = format!("HTTP/1.1 {}\r\nconnection: close\r\n", response.status());
        for (name, value) in response.headers() {
            text += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
        format!("{text}\r\n{}\n", self.describe().2)
    }
}
