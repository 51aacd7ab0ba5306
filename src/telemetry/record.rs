//! The facts about one request that the access log and the traces report.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};

use crate::app::RevisionId;

/// The most bytes that are kept of a path or query, and of any other text that a client sent. They
/// bound the memory of lines that are queued for a slow reader.
const MAX_PATH: usize = 1024;
const MAX_TEXT: usize = 256;

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct ClientInfo {
    pub peer: IpAddr,
    pub tls: bool,
    /// Whether it is a trusted proxy, whose forwarding headers count.
    pub trusted: bool,
}

impl ClientInfo {
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

/// What is known of a request when it arrives.
pub(super) struct RequestStart {
    pub time: SystemTime,
    pub client: ClientInfo,
    /// `None` if the request could not be parsed as HTTP.
    pub head: Option<RequestHead>,
}

/// The fields are copies, because slices of the request would keep its connection's buffer alive.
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
    /// Whether wakegate or the pod caused a failure, as opposed to the client.
    pub failed: bool,
    /// `None` if it ended before its response began.
    pub status: Option<StatusCode>,
    /// The size of the response body.
    pub bytes: u64,
    pub duration: Duration,
    pub held: Option<Duration>,
}

impl RequestHead {
    pub fn of(head: &Parts, trusted: bool, with_query: bool) -> Self {
        let text = |value: &HeaderValue| truncate(value.as_bytes(), MAX_TEXT);
        let header = |name: &str| head.headers.get(name).map(text);
        let host = head.uri.authority().map(|authority| authority.as_str().as_bytes());
        let host = host.or_else(|| head.headers.get("host").map(HeaderValue::as_bytes));
        // What comes before an `@` is user information, which may hold a password.
        let host = host.and_then(|host| host.rsplit(|byte| *byte == b'@').next());
        // Each proxy appends to this header, so a long value keeps its end.
        let hops = head.headers.get_all("x-forwarded-for").iter().map(HeaderValue::as_bytes);
        let hops = hops.filter(|_| trusted).collect::<Vec<_>>().join(&b", "[..]);
        let hops = &hops[hops.len().saturating_sub(MAX_TEXT)..];
        let query = head.uri.query().filter(|_| with_query);
        Self {
            method: truncate(head.method.as_str().as_bytes(), MAX_TEXT),
            version: match head.version {
                Version::HTTP_10 => "1.0",
                Version::HTTP_2 => "2",
                _ => "1.1",
            },
            host: host.map(|host| truncate(host, MAX_TEXT)),
            path: truncate(head.uri.path().as_bytes(), MAX_PATH),
            query: query.map(|query| truncate(query.as_bytes(), MAX_PATH)),
            forwarded_for: (!hops.is_empty()).then(|| truncate(hops, MAX_TEXT)),
            user_agent: header("user-agent"),
            request_id: header("x-request-id"),
        }
    }
}

fn truncate(bytes: &[u8], max: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(max)]).into_owned()
}
