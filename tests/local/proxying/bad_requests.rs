//! Malformed, ambiguous and oversized requests are refused, and wake nothing.

use super::kit::*;
use crate::support::{App, Wakegate, full};

async fn asleep() -> Wakegate {
    Wakegate::start(App::sample("shop", &[])).await
}

async fn assert_never_woken(gate: &Wakegate) {
    let shop = gate.revision("shop").await;
    assert_eq!((shop.desired, shop.held, shop.in_flight, shop.pods.len()), (0, 0, 0, 0));
    assert!(shop.decisions.iter().all(|decision| decision.desired == 0), "{shop:?}");
}

fn posting(fields: &str, body: &str) -> String {
    format!("POST / HTTP/1.1\r\nhost: {HOST}\r\n{fields}\r\n\r\n{body}")
}

#[tokio::test]
async fn a_malformed_or_ambiguous_request_is_a_400_and_ends_its_connection() {
    let gate = asleep().await;
    let chunked = "transfer-encoding: chunked";
    for request in [
        "\x16\x03\x01\x02\x00\x01\x00".into(),
        "GET /\r\n\r\n".into(),
        "GET / HTTP/1.1\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nhost:\r\n\r\n".into(),
        format!("GET /a b HTTP/1.1\r\nhost: {HOST}\r\n\r\n"),
        format!("GET / HTTP/4.0\r\nhost: {HOST}\r\n\r\n"),
        format!("GET * HTTP/1.1\r\nhost: {HOST}\r\n\r\n"),
        format!("GET {HOST} HTTP/1.1\r\nhost: {HOST}\r\n\r\n"),
        format!("GET / HTTP/1.1\r\nhost: user@{HOST}\r\n\r\n"),
        format!("GET / HTTP/1.1\r\nhost: {HOST}:http\r\n\r\n"),
        format!("GET / HTTP/1.1\r\nhost: {HOST}/path\r\n\r\n"),
        format!("POST / HTTP/1.0\r\nhost: {HOST}\r\n{chunked}\r\n\r\n0\r\n\r\n"),
        posting("host: other.localhost", ""),
        posting("no colon", ""),
        posting("x-nul: a\0b", ""),
        posting("x-folded: a\r\n b", ""),
        posting("content-length : 1", "a"),
        posting("content-length: -1", ""),
        posting("content-length: +1", "a"),
        posting("content-length: 99999999999999999999", ""),
        posting("content-length: 1\r\ncontent-length: 2", "ab"),
        posting(&format!("content-length: 5\r\n{chunked}"), "0\r\n\r\n"),
        posting(&format!("{chunked}\r\ncontent-length: 5"), "0\r\n\r\n"),
        posting(&format!("{chunked}\r\n{chunked}"), "0\r\n\r\n"),
        posting("transfer-encoding: gzip, chunked", "0\r\n\r\n"),
        posting("transfer-encoding: chunked, gzip", "0\r\n\r\n"),
        posting(chunked, "zz\r\n"),
        posting(chunked, "2\r\nabc\r\n"),
        posting(chunked, "1\r\na\r\n1\nb\r\n0\r\n\r\n"),
        posting(chunked, "fffffffffffffffff\r\n"),
    ] {
        println!("{request:?}");
        let mut wire = Wire::open(gate.address, request).await;
        assert_own(&wire.reply().await, 400, "http_request_error");
        assert_eq!(wire.rest().await.unwrap(), b"");
    }
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn a_head_that_cannot_be_parsed_is_told_why() {
    let gate = asleep().await;
    let line = |line: &str| format!("{line}\r\nhost: {HOST}\r\n\r\n");
    for (request, cause) in [
        ("\x16\x03\x01\x02\x00\x01\x00".into(), "not TLS"),
        (line("G@T / HTTP/1.1"), "the method"),
        (line("GET /\x01< HTTP/1.1"), "the target has a control character"),
        (line("GET /a< b HTTP/1.1"), "the target has a space"),
        (line("GET http://<a>/ HTTP/1.1"), "nor a valid URL"),
        (line("PUT / HTTP/1.0\r\ntransfer-encoding: chunked"), "HTTP/1.0 has no"),
        (posting("no colon", ""), "a header's name"),
        (posting("x: a\0b", ""), "a header's value"),
        (posting("content-length: -1", ""), "Content-Length"),
        (posting("transfer-encoding: gzip", ""), "transfer coding"),
    ] {
        let mut wire = Wire::open(gate.address, asking("nobody") + &request).await;
        assert_eq!(wire.reply().await.status, 404);
        let reply = wire.reply().await;
        assert_own(&reply, 400, "http_request_error");
        assert!(reply.text().contains(cause), "{request:?}: {reply:?}");
    }
    let admin = Wire::open(gate.admin, line("G@T / HTTP/1.1")).await.reply().await;
    assert!(admin.headers.contains_key("date"), "{admin:?}");
    assert!(gate.admin("/healthz").await.headers.contains_key("date"));
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn two_lengths_are_refused_on_a_reused_connection_too() {
    let gate = asleep().await;
    let mut wire = Wire::open(gate.address, asking("nobody")).await;
    assert_eq!(wire.reply().await.status, 404);
    wire.send(posting("content-length: 5\r\ntransfer-encoding: chunked", "0\r\n\r\n")).await;
    assert_own(&wire.reply().await, 400, "http_request_error");
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn an_oversized_head_is_refused_without_waiting_for_its_end() {
    let gate = asleep().await;
    let long = "x".repeat(100 << 10);
    for request in [
        posting(&format!("x-big: {long}"), ""),
        posting(&["x: 1"; 1001].join("\r\n"), ""),
        format!("GET / HTTP/1.1\r\nhost: {HOST}\r\nx-endless: {}", long.repeat(20)),
    ] {
        let reply = Wire::open(gate.address, request).await.reply().await;
        assert_own(&reply, 431, "http_request_error");
    }
    let request = format!("GET /{} HTTP/1.1\r\nhost: {HOST}\r\n\r\n", &long[..70_000]);
    let reply = Wire::open(gate.address, request).await.reply().await;
    assert_own(&reply, 414, "http_request_error");
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn an_oversized_http2_head_is_a_431() {
    let rig = Rig::warm(Pairing(Way::H2c, "http1"), |app| app).await;
    let head = request("GET", "/").header("x-big", "x".repeat(60 << 10));
    let head = head.header("x-bigger", "y".repeat(60 << 10));
    assert_eq!(rig.send(head.body(full("")).unwrap()).whole().await.status, 431);
    assert_eq!(rig.pod.requests(), 0);
}

#[tokio::test]
async fn connect_is_refused() {
    let gate = asleep().await;
    let request = format!("CONNECT {HOST}:80 HTTP/1.1\r\nhost: {HOST}:80\r\n\r\n");
    let reply = Wire::open(gate.address, request).await.reply().await;
    assert_own(&reply, 405, "http_request_error");
    assert!(reply.header("allow").starts_with("GET, HEAD, POST"));
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn a_malformed_http2_request_is_refused_and_its_connection_goes_on() {
    let gate = asleep().await;
    let two_hosts = gate.get("shop", "/").h2c().header("host", "other.localhost");
    assert_own(&two_hosts.await, 400, "http_request_error");

    let mut wire = Wire::open_http2(gate.address).await;
    let fields = [
        ("transfer-encoding", "chunked"),
        ("connection", "close"),
        ("te", "gzip"),
        ("content-length", "5"),
        ("content-length", "five"),
        (":path", "/again"),
    ];
    for (field, stream) in fields.into_iter().zip((1..).step_by(2)) {
        wire.send(frames::post(stream, frames::END_STREAM, &[field])).await;
        let frame = wire.frame().await;
        assert_eq!((frame.kind, frame.stream), (frames::RESET, stream), "{field:?}");
    }
    assert_never_woken(&gate).await;
}

#[tokio::test]
async fn an_http2_body_longer_than_stated_smuggles_nothing_to_an_http1_pod() {
    let (pod, mut wires) = WirePod::start();
    let rig = Rig::around(Pairing::PLAIN, pod, |app| app).await;
    let mut client = Wire::open_http2(rig.gate.address).await;
    client.send(frames::post(1, 0, &[("content-length", "1")])).await;
    let mut pod = wires.asked().await;
    let body = b"xGET /admin HTTP/1.1\r\n\r\n";
    client.send(frames::frame(frames::DATA, frames::END_STREAM, 1, body)).await;
    assert_eq!(client.frame().await.kind, frames::RESET);
    assert_eq!(pod.rest().await.unwrap(), b"");
    rig.settled().await;
}

#[tokio::test]
async fn a_chunk_that_goes_bad_later_is_a_400_and_breaks_at_the_pod() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::Http11, protocol), |app| app).await;
        let request = posting("transfer-encoding: chunked", "4\r\ngood\r\n");
        let mut client = Wire::open(rig.gate.address, request).await;
        let exchange = rig.next().await;
        client.send("zz\r\n").await;
        assert_own(&client.reply().await, 400, "http_request_error");
        assert!(breaks(exchange.request.into_body()).await);
        rig.gate.wait_for_outcomes("shop", "bad_request", 1).await;
    }
}
