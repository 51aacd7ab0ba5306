//! An answer that a manifest spells out.

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::failure::{Failure, ResponseFormat};
use super::response::ResponseBody;
use crate::app;

pub(crate) struct FixedResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl FixedResponse {
    pub fn new(answer: &app::FixedResponse) -> Self {
        let header = |(name, value): (&String, &String)| {
            Some((name.parse::<HeaderName>().ok()?, HeaderValue::try_from(value).ok()?))
        };
        Self {
            status: StatusCode::from_u16(answer.status).unwrap_or_default(),
            headers: answer.headers.iter().filter_map(header).collect(),
            body: answer.body.clone().into(),
        }
    }

    /// Stands in for the answer to `failure`.
    pub fn to_response(&self, failure: Failure, format: ResponseFormat) -> Response<ResponseBody> {
        let mut response = failure.to_response(format);
        if format.is_grpc() {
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
