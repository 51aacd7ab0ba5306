//! Follows where each request on a connection begins, so as to see its head as it was sent.
//!
//! hyper has the last word on what is valid, and ends a connection at the first byte that is not.
//! So only valid requests have to be measured right, and nothing here is checked.

use std::io::BufRead;

use bytes::{Buf, BytesMut};

use crate::upstream::MAX_HEADERS;

/// What the next byte belongs to.
#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Head,
    /// This many bytes of the body are left.
    Body(u64),
    /// The line before a chunk gives its size.
    Size { size: u64, in_digits: bool },
    /// This many bytes of the chunk are left, its line end included.
    Chunk(u64),
    /// Trailer lines follow the last chunk, and a blank one ends the request.
    Trailer { blank: bool },
}

const NEW_CHUNK: Part = Part::Size { size: 0, in_digits: true };

#[derive(Default)]
pub struct FramingTracker {
    part: Part,
    /// These bytes come after the latest request. hyper has the same bytes, and bounds them.
    ahead: BytesMut,
}

impl FramingTracker {
    pub fn ahead(&self) -> &[u8] {
        &self.ahead
    }

    pub fn read(&mut self, bytes: &[u8]) {
        let skipped = self.skip_body(bytes);
        self.ahead.extend_from_slice(&bytes[skipped..]);
    }

    /// Starts the next request, whose body has this `length` or else is chunked. Tells whether it
    /// is chunked and has a Content-Length too. hyper hides that header, but a hop in front may
    /// have believed it.
    pub fn begin(&mut self, length: Option<u64>) -> bool {
        let mut ahead = std::mem::take(&mut self.ahead);
        let (head, rest) = ahead.split_at(head_length(&ahead));
        let ambiguous_length = length.is_none() && has_content_length(head);
        self.part = match length {
            Some(0) => Part::Head,
            Some(length) => Part::Body(length),
            None => NEW_CHUNK,
        };
        let used = head.len() + self.skip_body(rest);
        if used < ahead.len() {
            ahead.advance(used);
            self.ahead = ahead;
        }
        ambiguous_length
    }

    /// Takes the bytes from the start of the head that hyper has just refused. `unread` is what
    /// hyper has left, with or without that head. Returns `None` unless the two accounts agree.
    pub fn take_refused(&mut self, unread: &[u8]) -> Option<Vec<u8>> {
        let ahead = std::mem::take(&mut self.ahead);
        let (all, unread) = (skip_blank_lines(&ahead), skip_blank_lines(unread));
        let agree = unread == all || unread == skip_blank_lines(&all[head_length(all)..]);
        (agree && matches!(self.part, Part::Head)).then(|| all.to_vec())
    }

    /// Returns how many of `bytes` belong to the latest request.
    fn skip_body(&mut self, bytes: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let there = (bytes.len() - at) as u64;
            let (used, next) = match (self.part, byte) {
                (Part::Head, _) => break,
                (Part::Body(left), _) if left <= there => (left, Part::Head),
                (Part::Body(left), _) => (there, Part::Body(left - there)),
                (Part::Chunk(left), _) if left <= there => (left, NEW_CHUNK),
                (Part::Chunk(left), _) => (there, Part::Chunk(left - there)),
                (Part::Size { size: 0, .. }, b'\n') => (1, Part::Trailer { blank: true }),
                (Part::Size { size, .. }, b'\n') => (1, Part::Chunk(size.saturating_add(2))),
                (Part::Size { size, in_digits }, _) => {
                    let digit = char::from(byte).to_digit(16).filter(|_| in_digits);
                    let size = digit.map_or(size, |digit| size << 4 | u64::from(digit));
                    (1, Part::Size { size, in_digits: digit.is_some() })
                }
                (Part::Trailer { blank: true }, b'\n') => (1, Part::Head),
                (Part::Trailer { blank }, b'\r') => (1, Part::Trailer { blank }),
                (Part::Trailer { .. }, _) => (1, Part::Trailer { blank: byte == b'\n' }),
            };
            at += used as usize;
            self.part = next;
        }
        at
    }
}

fn skip_blank_lines(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..]
}

/// Measures up to the end of the first blank line that follows the request line.
fn head_length(bytes: &[u8]) -> usize {
    let mut rest = bytes.trim_ascii_start();
    // Only a blank line, or the end, is this short.
    while rest.skip_until(b'\n').is_ok_and(|line| line > 2) {}
    bytes.len() - rest.len()
}

fn has_content_length(head: &[u8]) -> bool {
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).is_ok()
        && request.headers.iter().any(|header| header.name.eq_ignore_ascii_case("content-length"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_told_apart_however_their_bytes_arrive() {
        let chunked = "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n";
        let decoy = "\r\n\r\n0\r\n\r\ncontent-length: 1\r\n\r\n";
        let (size, both) = (decoy.len(), format!("{chunked}Content-Length: 5\r\n\r\n"));
        let requests = [
            ("GET / HTTP/1.1\nhost: a\n\n".into(), String::new(), Some(0), false),
            ("\r\n\r\nPUT / HTTP/1.1\r\n\r\n".into(), decoy.into(), Some(size as u64), false),
            (
                format!("{chunked}\r\n"),
                format!("0{size:X} ;ab=1\r\n{decoy}\r\n0;c\r\ncontent-length: 2\r\n\r\n"),
                None,
                false,
            ),
            (format!("{chunked}x-content-length: 1\r\n\r\n"), "0\r\n\r\n".into(), None, false),
            (both, "0\r\n\r\n".into(), None, true),
        ];
        let wire: String =
            requests.iter().map(|(head, body, ..)| [&**head, body].concat()).collect();
        for piece in 1..=wire.len() {
            let (mut framing, mut pieces) =
                (FramingTracker::default(), wire.as_bytes().chunks(piece));
            for (head, _, length, ambiguous_length) in &requests {
                while !framing.ahead().starts_with(head.as_bytes()) {
                    framing.read(pieces.next().unwrap());
                }
                assert_eq!(
                    framing.begin(*length),
                    *ambiguous_length,
                    "{head:?} in pieces of {piece}"
                );
            }
            pieces.for_each(|piece| framing.read(piece));
            assert_eq!(framing.ahead(), b"");
        }
    }
}
