//! The responses that wakegate makes itself, without a pod.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, RETRY_AFTER,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version};

use super::failure::Failure;
use super::grpc;
use crate::app;

/// Any method but CONNECT is passed on, but `Allow` can only list some.
const ALLOWED_METHODS: &str = "GET, HEAD, POST, PUT, DELETE, OPTIONS, TRACE, PATCH";

/// Every local reply starts from this. hyper would add the date only on HTTP/1.
pub fn dated_response() -> Response<Bytes> {
    let mut response = Response::<Bytes>::default();
    if let Ok(date) = httpdate::fmt_http_date(SystemTime::now()).try_into() {
        response.headers_mut().insert(DATE, date);
    }
    response
}

/// What a local reply must know of its request.
#[derive(Clone, Copy, Default)]
pub struct ResponseFormat {
    grpc: Option<grpc::ContentType>,
    head_only: bool,
    http1: bool,
    connect: bool,
}

impl ResponseFormat {
    pub fn of(head: &http::request::Parts) -> Self {
        Self {
            grpc: grpc::content_type(head),
            head_only: head.method == Method::HEAD,
            http1: head.version < Version::HTTP_2,
            connect: head.method == Method::CONNECT,
        }
    }

    pub fn is_grpc(self) -> bool {
        self.grpc.is_some()
    }

    pub fn error(self, failure: Failure) -> Response<Bytes> {
        use Failure::{Malformed, SlowUpload, TooManyConnections};
        let (status, error, text) = failure.describe();
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = dated_response();
        let headers = response.headers_mut();
        if let Ok(value) = HeaderValue::try_from(format!("wakegate; error={error}")) {
            headers.insert("proxy-status", value);
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static(ALLOWED_METHODS));
        }
        // After these, what follows on the connection cannot be trusted, or is not wanted.
        if self.http1 && matches!(failure, Malformed(_) | SlowUpload | TooManyConnections) {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(content_type) = self.grpc {
            grpc::set_status(headers, content_type, status, text);
            return response;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        *response.status_mut() = status;
        self.set_body(&mut response, format!("{text}\n").into());
        response
    }

    pub fn set_body(self, response: &mut Response<Bytes>, body: Bytes) {
        if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            response.headers_mut().remove(CONTENT_LENGTH);
        } else {
            response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        }
        *response.body_mut() = if self.head_only { Bytes::new() } else { body };
    }
}

/// Writes out the last response of a connection that hyper has given up on.
pub fn encode_http1(response: &Response<Bytes>) -> Vec<u8> {
    let mut head = format!("HTTP/1.1 {}\r\nconnection: close\r\n", response.status());
    for (name, value) in response.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
    }
    [head.as_bytes(), b"\r\n", response.body()].concat()
}

/// A response that a manifest spells out.
pub struct FixedResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl FixedResponse {
    pub fn new(spec: &app::FixedResponse) -> Self {
        let header = |(name, value): (&String, &String)| {
            Some((name.parse::<HeaderName>().ok()?, HeaderValue::try_from(value).ok()?))
        };
        Self {
            status: StatusCode::from_u16(spec.status).unwrap_or_default(),
            headers: spec.headers.iter().filter_map(header).collect(),
            body: spec.body.clone().into(),
        }
    }

    /// Replaces the error for `failure`, except for a gRPC call, which needs its status, and where
    /// a success would claim that a tunnel is open.
    pub fn to_response(&self, failure: Failure, format: ResponseFormat) -> Response<Bytes> {
        let mut response = format.error(failure);
        if format.grpc.is_some() || format.connect && self.status.is_success() {
            return response;
        }
        if self.status != response.status() {
            response.headers_mut().remove(RETRY_AFTER);
            response.headers_mut().insert("proxy-status", HeaderValue::from_static("wakegate"));
        }
        *response.status_mut() = self.status;
        format.set_body(&mut response, self.body.clone());
        response.headers_mut().extend(self.headers.clone());
        response
    }
}
