//! The HTTP/1 framing tracker finds the same requests however the bytes are split into reads, and
//! agrees with a parser on where a head and a body of known length end. Repairing a target changes no
//! body, and moves no request from where hyper finds it.
#![no_main]

#[path = "../../src/proxy/downstream/http1/framing.rs"]
#[expect(dead_code, reason = "repairs are checked in the library")]
mod framing;

use framing::FramingTracker;
use wakegate::upstream;

struct Head {
    size: usize,
    chunked: bool,
    content_length: Option<u64>,
}

/// Returns `None` where hyper would wait for more bytes or close the connection.
fn parse(bytes: &[u8]) -> Option<Head> {
    let mut headers = [httparse::EMPTY_HEADER; upstream::MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(size) = request.parse(bytes).ok()? else { return None };
    let header = |name| request.headers.iter().find(|line| line.name.eq_ignore_ascii_case(name));
    let content_length = match header("content-length") {
        Some(line) => Some(str::from_utf8(line.value).ok()?.parse().ok()?),
        None => None,
    };
    Some(Head { size, chunked: header("transfer-encoding").is_some(), content_length })
}

/// Drives a tracker as a connection does. Returns each head that it found, and the bytes left over.
fn track<'a>(reads: impl Iterator<Item = &'a [u8]>) -> (Vec<Vec<u8>>, Vec<u8>) {
    let (mut tracker, mut heads) = (FramingTracker::default(), Vec::new());
    for read in reads {
        tracker.read(read);
        while let Some(Head { size, chunked, content_length }) = parse(tracker.ahead()) {
            let (head, rest) = tracker.ahead().split_at(size);
            heads.push(head.to_vec());
            let rest = rest.to_vec();
            let length = (!chunked).then_some(content_length.unwrap_or(0));
            assert_eq!(tracker.begin(length), chunked && content_length.is_some());
            match length {
                Some(length) => {
                    assert_eq!(tracker.ahead(), rest.get(length as usize..).unwrap_or(b""))
                }
                None => assert!(rest.ends_with(tracker.ahead())),
            }
        }
    }
    (heads, tracker.ahead().to_vec())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&read_size, bytes)) = input.split_first() else { return };
    let whole = track([bytes].into_iter());
    assert_eq!(track(bytes.chunks(1)), whole);
    assert_eq!(track(bytes.chunks(usize::from(read_size) + 2)), whole);
    wakegate::proxy::assert_repair_rules(bytes, usize::from(read_size) + 1);
});
