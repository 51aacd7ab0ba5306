use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;

/// Returns what hyper would read of `wire`, if that came in pieces of this size.
fn read(wire: &[u8], piece: usize) -> io::Result<Vec<u8>> {
    let (near, mut far) = duplex(1 << 20);
    let mut io = RepairingIo::new(near, Arc::default());
    io.heads.expect();
    io.write_all(b"GET").now_or_never().unwrap()?;
    let mut output = Vec::new();
    for piece in wire.chunks(piece) {
        far.write_all(piece).now_or_never().unwrap()?;
        while let Some(read) = io.read_buf(&mut output).now_or_never() {
            read?;
        }
    }
    Ok(output)
}

#[test]
fn heads_are_repaired_and_a_body_is_not_however_the_bytes_arrive() {
    let body = "HTTP/1.1  200\nx : 1\n\n";
    let wire =
        format!("\r\nHTTP/1.1 103\nlink : a\n\nhttp/1.0  200  Fine\r\nx: a\n\tb\n?\n c\n\n{body}");
    let wanted =
        format!("HTTP/1.1 103 \r\nlink: a\r\n\r\nHTTP/1.0 200 Fine\r\nx: a b\r\n\r\n{body}");
    for piece in 1..=wire.len() {
        assert_eq!(read(wire.as_bytes(), piece).unwrap(), wanted.as_bytes(), "{piece}");
    }
}

#[test]
fn lengths_become_one_number_or_fail_also_where_there_is_no_body() {
    for status in [200, 304] {
        let head =
            |length: &str| format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n\r\n");
        for same in ["5", "5, 05", "05,5", "5\r\ncontent-length: 5", "5\r\nContent-Length: 05"] {
            assert_eq!(read(head(same).as_bytes(), 1000).unwrap(), head("5").as_bytes(), "{same}");
        }
        for wrong in ["5, 6", "5\r\ncontent-length: 6", "5,", "+5", "x, x", "", &"9".repeat(20)] {
            let error = read(head(wrong).as_bytes(), 1000).unwrap_err();
            assert_eq!(error.to_string(), InvalidHead::Framing.to_string(), "{wrong}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_repaired_head_is_valid_and_has_only_the_length_that_was_plainly_sent(
        words in prop::collection::vec(select(&[
            "\r\n", "\r\n", "\n", "\r", " ", "\t", ":", ": ", "\0", "x", "é", "7", "content-length",
            "\r\ncontent-length: 7\r\n",
        ][..]), 0..12),
        piece in 1..40usize,
    ) {
        let wire = format!("HTTP/1.1 200 OK\r\n{}\r\n\r\n", words.concat());
        let Ok(output) = read(wire.as_bytes(), piece) else { return Ok(()) };
        let mut lines = [httparse::EMPTY_HEADER; 16];
        let mut head = httparse::Response::new(&mut lines);
        let (sent, body) = wire.split_at(repair::head_length(wire.as_bytes(), 0)?.unwrap());
        prop_assert_eq!(&output[head.parse(&output)?.unwrap()..], body.as_bytes());
        prop_assert_eq!(
            head.headers.iter().any(|line| line.name == "content-length"),
            sent.contains("\ncontent-length:")
        );
    }
}
