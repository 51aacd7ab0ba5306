//! What is kept of a request from its arrival to its end.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Version};
use opentelemetry_sdk::trace::Span;

use super::{TELEMETRY, Telemetry};
use crate::app::RevisionId;

/// Bytes of a path, and of any other text of a client's. They bound what waits for a slow reader.
const MAX_PATH: usize = 1024;
const MAX_TEXT: usize = 256;

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct ClientInfo {
    pub peer: IpAddr,
    pub tls: bool,
    /// Whether what it says of earlier hops is believed.
    pub trusted: bool,
}

impl ClientInfo {
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

pub struct RequestTelemetry {
    telemetry: &'static Telemetry,
    pub(super) started: SystemTime,
    pub(super) client: ClientInfo,
    /// `None` for what could not be read as HTTP.
    pub(super) asked: Option<RequestHead>,
    span: Option<Span>,
}

/// Copies, since the originals would keep a connection's whole buffer.
pub(super) struct RequestHead {
    pub method: String,
    pub version: &'static str,
    pub host: Option<String>,
    pub path: String,
    pub query: Option<String>,
    pub forwarded_for: Option<String>,
    pub user_agent: Option<String>,
    pub request_id: Option<String>,
}

/// How a request ended.
#[derive(Default)]
pub struct RequestEnd<'a> {
    /// `None` if it reached no App.
    pub revision: Option<&'a RevisionId>,
    pub pod: Option<&'a str>,
    pub outcome: &'static str,
    /// Whether wakegate or the pod is to blame.
    pub failed: bool,
    /// `None` if it ended before its answer began.
    pub status: Option<StatusCode>,
    /// Of the answer's body.
    pub bytes: u64,
    pub duration: Duration,
    pub held: Option<Duration>,
}

impl RequestTelemetry {
    /// `None` while nothing is on. With traces on, `head` comes to name this request's span.
    #[inline]
    pub fn begin(
        client: impl FnOnce() -> ClientInfo,
        head: Option<&mut Parts>,
    ) -> Option<Box<Self>> {
        TELEMETRY.get().map(|telemetry| Self::new(telemetry, client(), head))
    }

    #[cold]
    fn new(
        telemetry: &'static Telemetry,
        client: ClientInfo,
        head: Option<&mut Parts>,
    ) -> Box<Self> {
        let started = SystemTime::now();
        let with_query = telemetry.access.as_ref().is_some_and(|access| access.with_queries);
        let asked = head.as_deref().map(|head| RequestHead::of(head, client.trusted, with_query));
        let span = telemetry.traces.as_ref().zip(head).map(|(traces, head)| {
            traces.begin(started, known_method(&head.method), &mut head.headers)
        });
        Box::new(Self { telemetry, started, client, asked, span })
    }

    #[cold]
    pub fn end(mut self: Box<Self>, end: &RequestEnd<'_>) {
        let span = self.span.take();
        if let Some(access) = &self.telemetry.access {
            access.write(&self, end, span.as_ref().map(super::traces::trace_id));
        }
        if let Some((traces, span)) = self.telemetry.traces.as_ref().zip(span) {
            traces.end(span, &self, end);
        }
    }
}

impl RequestHead {
    fn of(head: &Parts, trusted: bool, with_query: bool) -> Self {
        let text = |value: &HeaderValue| cut(value.as_bytes(), MAX_TEXT);
        let header = |name: &str| head.headers.get(name).map(text);
        let host = head.uri.authority().map(|authority| authority.as_str().as_bytes());
        let host = host.or_else(|| head.headers.get("host").map(HeaderValue::as_bytes));
        // What comes before an `@` is a password.
        let host = host.and_then(|host| host.rsplit(|byte| *byte == b'@').next());
        // Each proxy adds to the end, so that is the part to keep.
        let hops = head.headers.get_all("x-forwarded-for").iter().map(HeaderValue::as_bytes);
        let hops = hops.filter(|_| trusted).collect::<Vec<_>>().join(&b", "[..]);
        let hops = &hops[hops.len().saturating_sub(MAX_TEXT)..];
        Self {
            method: cut(head.method.as_str().as_bytes(), MAX_TEXT),
            version: match head.version {
                Version::HTTP_10 => "1.0",
                Version::HTTP_2 => "2",
                _ => "1.1",
            },
            host: host.map(|host| cut(host, MAX_TEXT)),
            path: cut(head.uri.path().as_bytes(), MAX_PATH),
            query: head.uri.query().filter(|_| with_query).map(|q| cut(q.as_bytes(), MAX_PATH)),
            forwarded_for: (!hops.is_empty()).then(|| cut(hops, MAX_TEXT)),
            user_agent: header(USER_AGENT.as_str()),
            request_id: header("x-request-id"),
        }
    }
}

fn cut(bytes: &[u8], most: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(most)]).into_owned()
}

/// A client may make up methods, and span names must be few.
fn known_method(method: &Method) -> Option<&'static str> {
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]
        .into_iter()
        .find(|known| method == known)
}
