//! The little that a proxy must know of gRPC: its deadlines and its statuses.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// Each unit of `grpc-timeout`, in nanoseconds.
const UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
/// The protocol allows eight digits.
const MAX_AMOUNT: u32 = 99_999_999;

/// The content type of a call, without the name of its codec.
pub type ContentType = &'static str;

/// Returns `None` for a request that is not a gRPC call.
pub fn content_type(head: &Parts) -> Option<ContentType> {
    let given = (head.method == Method::POST).then(|| head.headers.get(CONTENT_TYPE))??;
    let content_types = ["application/grpc-web-text", "application/grpc-web", "application/grpc"];
    content_types
        .into_iter()
        .find(|content_type| given.as_bytes().starts_with(content_type.as_bytes()))
}

pub fn timeout(head: &Parts) -> Option<Duration> {
    let text = content_type(head).and(head.headers.get(TIMEOUT))?.to_str().ok()?;
    let (digits, nanos) =
        UNITS.iter().find_map(|(unit, nanos)| Some((text.strip_suffix(*unit)?, *nanos)))?;
    let amount = digits.parse().ok().filter(|amount| *amount <= MAX_AMOUNT)?;
    Duration::from_nanos(nanos).checked_mul(amount)
}

/// Writes `timeout` in the finest unit that it fits.
pub fn set_timeout(headers: &mut HeaderMap, timeout: Duration) {
    let fitting = UNITS.iter().find_map(|(unit, nanos)| {
        let amount = timeout.as_nanos() / u128::from(*nanos);
        (amount <= u128::from(MAX_AMOUNT)).then(|| format!("{amount}{unit}"))
    });
    if let Some(Ok(value)) = fitting.map(HeaderValue::try_from) {
        headers.insert(TIMEOUT, value);
    }
}

/// Makes `headers` a complete response to a call, to be sent with status 200.
pub fn set_status(
    headers: &mut HeaderMap,
    content_type: ContentType,
    status: StatusCode,
    message: &'static str,
) {
    let code = match status.as_u16() {
        404 => "12",       // UNIMPLEMENTED
        408 | 504 => "4",  // DEADLINE_EXCEEDED
        502 | 503 => "14", // UNAVAILABLE
        _ => "13",         // INTERNAL
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert("grpc-status", HeaderValue::from_static(code));
    headers.insert("grpc-message", HeaderValue::from_static(message));
}

/// Whether the status is UNKNOWN, INTERNAL, UNAVAILABLE or DATA_LOSS, which blame the server.
pub fn is_server_error(headers: &HeaderMap) -> bool {
    let status = headers.get("grpc-status").map(HeaderValue::as_bytes);
    matches!(status, Some(b"2" | b"13" | b"14" | b"15"))
}
