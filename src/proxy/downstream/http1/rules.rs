//! Checks the repair of targets against hyper's own parse. Property tests and the fuzzer supply the
//! bytes of a connection.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};

use super::framing::FramingTracker;
use super::unparsed;

#[derive(Debug, PartialEq, Eq)]
pub struct Parsed {
    pub target: String,
    pub body: Bytes,
}

/// Panics unless a repair leaves every request where hyper finds it when no repair is needed.
/// Returns the requests.
pub fn assert_repair_rules(wire: &[u8], read_size: usize) -> Vec<Parsed> {
    // With no `%` in the input, each one in a target is a repair's.
    let wire: Bytes = wire.iter().map(|byte| if *byte == b'%' { b'$' } else { *byte }).collect();
    let repaired = parse(wire.clone(), read_size, true);
    assert!(repaired.starts_with(&parse(wire.clone(), read_size, false)));
    for (ours, plain) in repaired.iter().zip(parse(masked(&wire), read_size, false)) {
        assert_eq!(masked(&ours.body), plain.body);
        assert_eq!(masked(&unescaped(&ours.target)), plain.target);
    }
    repaired
}

/// Swaps each byte that a target may not have for one that it may, and that a token equally may.
fn masked(bytes: &[u8]) -> Bytes {
    let mask = |byte: &u8| match byte {
        b'"' | b'<' | b'>' | 0x80.. => b'(',
        b'`' => b'~',
        _ => *byte,
    };
    bytes.iter().map(mask).collect()
}

fn unescaped(target: &str) -> Vec<u8> {
    let mut parts = target.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for (digits, rest) in parts.map(|part| part.split_at(2)) {
        bytes.extend(u8::from_str_radix(digits, 16).into_iter().chain(rest.bytes()));
    }
    bytes
}

/// Serves `wire` as a connection does, and returns the requests that came whole.
fn parse(mut wire: Bytes, read_size: usize, repairs: bool) -> Vec<Parsed> {
    let (framing, requests) = (&RefCell::new(FramingTracker::default()), RefCell::new(Vec::new()));
    loop {
        let service = service_fn(|request: Request<Incoming>| {
            framing.borrow_mut().begin(request.body().size_hint().exact());
            Box::pin(async {
                let target = request.uri().to_string();
                let body = request.into_body().collect().await?.to_bytes();
                requests.borrow_mut().push(Parsed { target, body });
                hyper::Result::Ok(Response::new(Empty::<Bytes>::new()))
            })
        });
        let io = tokio::io::join(Reader { wire: &mut wire, read_size, framing }, tokio::io::sink());
        let mut connection =
            Builder::new().half_close(true).serve_connection(TokioIo::new(io), service);
        let ended = loop {
            let cx = &mut Context::from_waker(Waker::noop());
            if let Poll::Ready(ended) = connection.poll_without_shutdown(cx) {
                break ended;
            }
        };
        let unread = connection.into_parts().read_buf;
        if !repairs || !ended.is_err_and(|error| error.is_parse()) {
            return requests.take();
        }
        let refused = framing.borrow_mut().take_refused(&unread);
        assert!(refused.is_some(), "the tracker and hyper disagree on where a head begins");
        let Some(repaired) = refused.and_then(|bytes| unparsed::repair(&bytes)) else {
            return requests.take();
        };
        wire = [&repaired[..], &wire].concat().into();
    }
}

struct Reader<'a> {
    wire: &'a mut Bytes,
    read_size: usize,
    framing: &'a RefCell<FramingTracker>,
}

impl AsyncRead for Reader<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = self.wire.len().min(self.read_size).min(buf.remaining());
        buf.put_slice(&self.wire[..count]);
        self.framing.borrow_mut().read(&self.wire[..count]);
        self.wire.advance(count);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    const DECOYS: [&str; 4] =
        ["", "\"", "GET /<a> HTTP/1.1\r\n\r\n", "\r\n0\r\n\r\nGET  /?\" HTTP/1.1\r\n\r\n"];

    /// A request's bytes, its target and its body.
    fn request() -> impl Strategy<Value = (Vec<u8>, Vec<u8>, &'static str)> {
        let target = prop::collection::vec(select(&b"a/?\"<>`{|\xe9\xc3\xa9"[..]), 0..6);
        let gaps = (select(&["", "\r\n"][..]), select(&[" ", " ", "  "][..]));
        (target, select(&DECOYS[..]), gaps, any::<bool>()).prop_map(
            |(target, body, (blank, space), chunked)| {
                let (target, length) = ([&b"/"[..], &target].concat(), body.len());
                let rest = match chunked && length > 0 {
                    true => format!(
                        "transfer-encoding: chunked\r\n\r\n{length:x}\r\n{body}\r\n0\r\nx: <\r\n\r\n"
                    ),
                    false => format!("content-length: {length}\r\n\r\n{body}"),
                };
                let (start, end) = (format!("{blank}PUT{space}"), format!("{space}HTTP/1.1\r\n{rest}"));
                ([start.as_bytes(), &target, end.as_bytes()].concat(), target, body)
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_target_passes_and_no_body_changes(
            requests in prop::collection::vec(request(), 1..5),
            read_size in 1..300usize,
        ) {
            let wire: Vec<u8> = requests.iter().flat_map(|(bytes, ..)| bytes.clone()).collect();
            let parsed = assert_repair_rules(&wire, read_size);
            prop_assert_eq!(parsed.len(), requests.len());
            for (parsed, (_, target, body)) in parsed.iter().zip(requests) {
                prop_assert_eq!(unescaped(&parsed.target), target);
                prop_assert_eq!(&parsed.body, body);
            }
        }

        #[test]
        fn a_repair_moves_no_boundary_among_damaged_requests(
            requests in prop::collection::vec(request(), 1..4),
            damage in prop::collection::vec((any::<Index>(), select(&b"\r\n \t;:01\""[..])), 1..4),
            read_size in 1..300usize,
        ) {
            let mut wire: Vec<u8> = requests.into_iter().flat_map(|(bytes, ..)| bytes).collect();
            for (at, byte) in damage {
                *at.get_mut(&mut wire) = byte;
            }
            assert_repair_rules(&wire, read_size);
        }
    }
}
