//! The gRPC health check. Its two messages have one field each, so they are written out here.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes};
use http::Request;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http_body_util::Full;

use super::{ProbeError, client};

pub const CHECK_PATH: &str = "/grpc.health.v1.Health/Check";

/// Encodes a `HealthCheckResponse`, whose field 1 is the status.
pub fn response(serving: bool) -> Bytes {
    framed(&[0x08, if serving { 1 } else { 2 }])
}

/// Encodes a `HealthCheckRequest`, whose field 1 is the service's name.
pub(super) fn request(service: &str) -> Bytes {
    let mut message = Vec::new();
    if !service.is_empty() {
        message.push(0x0a);
        let mut length = service.len();
        while length >= 0x80 {
            message.push(length as u8 | 0x80);
            length >>= 7;
        }
        message.push(length as u8);
        message.extend_from_slice(service.as_bytes());
    }
    framed(&message)
}

/// Frames one uncompressed gRPC message.
pub fn framed(message: &[u8]) -> Bytes {
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend_from_slice(message);
    frame.into()
}

pub(super) async fn check(address: SocketAddr, service: &str) -> Result<(), ProbeError> {
    let request = Request::post(format!("http://{address}{CHECK_PATH}"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, client::USER_AGENT)
        .body(Full::new(request(service)))?;
    let received = client::send(client::connect(address).await?, request, true).await?;
    let status = received.trailers.as_ref().and_then(|trailers| trailers.get("grpc-status"));
    if status.is_some_and(|status| status == "0") && received.body == response(true) {
        Ok(())
    } else {
        Err(ProbeError::NotServing)
    }
}
