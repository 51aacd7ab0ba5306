//! A request head that hyper has refused is either repaired, or has its fault named.
//!
//! Nothing is looked at before hyper fails, so valid requests pay nothing. The failure also shows
//! that hyper took these bytes for a head, rather than for part of a body or a tunnel.

use http::Uri;
use httparse::{Error, Status};

use crate::upstream::{MAX_HEADERS, escape_target};

/// Escapes the target of the request that begins `bytes`, and leaves one space on each side of it.
/// Returns `None` if that changes nothing. The request line need not be complete.
pub fn repair(bytes: &[u8]) -> Option<Vec<u8>> {
    let (method, rest) = split_word(bytes)?;
    let repaired = match split_word(rest) {
        Some((target, rest)) => [method, escape_target(target).as_bytes(), rest].join(&b' '),
        None => [method, rest].join(&b' '),
    };
    (repaired != bytes).then_some(repaired)
}

/// Splits at the first run of spaces, unless the line ends before it.
fn split_word(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (word, rest) = bytes.split_at(bytes.iter().position(|byte| matches!(byte, b' ' | b'\n'))?);
    let spaces = rest.iter().take_while(|byte| **byte == b' ').count();
    (spaces > 0).then_some((word, &rest[spaces..]))
}

pub fn fault(bytes: &[u8]) -> &'static str {
    const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    match head.parse(bytes) {
        _ if bytes.starts_with(&TLS_HANDSHAKE) => "this port speaks plain HTTP, not TLS",
        Ok(Status::Complete(_)) => fault_in_whole(&head),
        Err(_) if head.method.is_none() => "the method is not valid",
        Err(_) if head.path.is_none() => {
            "the target has a control character, or no HTTP version follows it"
        }
        Err(Error::Version) => "the target has a space, or the version is not HTTP/1.0 or HTTP/1.1",
        Err(Error::HeaderName) => "a header's name is not valid, or its line is folded",
        Err(Error::HeaderValue) => "a header's value has a control character",
        Err(Error::NewLine) => "a line of the head does not end where it should",
        _ => "the request is not valid HTTP",
    }
}

fn fault_in_whole(head: &httparse::Request<'_, '_>) -> &'static str {
    let has_coding =
        head.headers.iter().any(|line| line.name.eq_ignore_ascii_case("transfer-encoding"));
    let has_length =
        head.headers.iter().any(|line| line.name.eq_ignore_ascii_case("content-length"));
    match (has_coding, has_length) {
        _ if Uri::try_from(head.path.unwrap_or_default()).is_err() => {
            "the target is neither a path nor a valid URL"
        }
        (true, true) => "both Content-Length and Transfer-Encoding are set",
        (true, _) if head.version == Some(0) => "HTTP/1.0 has no Transfer-Encoding",
        (true, _) => "the only transfer coding supported is chunked",
        (_, true) => "Content-Length is not one valid number",
        _ => "the request is not valid HTTP",
    }
}
