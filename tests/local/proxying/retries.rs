//! What is sent again, and what never is.

use h2::Reason;

use super::kit::frames::{answer, go_away, reset};
use super::kit::*;
use crate::support::{App, Pod, Setup, pause};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

async fn scripted(way: Way, protocol: &'static str) -> (Rig, WirePod) {
    let (pod, wires) = WirePod::start();
    (Rig::around(Pairing(way, protocol), pod, |app| app).await, wires)
}

/// A connection to an HTTP/1 pod that has served a request, and is back in the pool.
async fn used_connection(rig: &Rig, wires: &mut WirePod) -> Wire {
    let first = rig.send(get("/"));
    let mut wire = wires.asked().await;
    wire.send(OK).await;
    first.whole().await.ok();
    rig.settled().await;
    wire
}

#[tokio::test]
async fn a_post_on_a_refused_stream_is_sent_again_whole() {
    for way in [Way::Http11, Way::H2c] {
        let (rig, mut wires) = scripted(way, "h2c").await;
        let sent = rig.send(post(noise(20_000)));
        let mut pod = wires.accept().await.serve_http2().await;
        for _ in 0..2 {
            let (stream, _) = pod.message().await;
            pod.send(reset(stream, Reason::REFUSED_STREAM)).await;
        }
        let (stream, body) = pod.message().await;
        assert!(body == noise(20_000));
        pod.send(answer(stream, b"taken")).await;
        assert_eq!(sent.whole().await.ok().text(), "taken");
        rig.settled().await;
    }
}

#[tokio::test]
async fn only_the_streams_above_a_goaway_are_sent_again() {
    let (rig, mut wires) = scripted(Way::H2c, "h2c").await;
    let finished = rig.send(post("finished"));
    let mut old = wires.accept().await.serve_http2().await;
    let (first, _) = old.message().await;
    let lost = rig.send(post("lost"));
    let (last, _) = old.message().await;
    let unseen = rig.send(post("unseen"));
    old.message().await;
    old.send(go_away(last)).await;

    let mut new = wires.accept().await.serve_http2().await;
    let (stream, body) = new.message().await;
    new.send(answer(stream, &body)).await;
    assert_eq!(unseen.whole().await.ok().text(), "unseen");
    old.send(answer(first, b"finished")).await;
    assert_eq!(finished.whole().await.ok().text(), "finished");
    drop(old);
    assert_own(&lost.whole().await, 502, "http_response_incomplete");
}

#[tokio::test]
async fn a_stream_reset_for_any_other_reason_is_not_sent_again() {
    let (rig, mut wires) = scripted(Way::Http11, "h2c").await;
    let sent = rig.send(get("/"));
    let mut pod = wires.accept().await.serve_http2().await;
    let (stream, _) = pod.message().await;
    pod.send(reset(stream, Reason::CANCEL)).await;
    assert_own(&sent.whole().await, 502, "http_response_incomplete");
}

#[tokio::test]
async fn a_pod_that_refuses_every_stream_is_given_up() {
    let (rig, mut wires) = scripted(Way::Http11, "h2c").await;
    let sent = rig.send(post("order"));
    let mut pod = wires.accept().await.serve_http2().await;
    for _ in 0..13 {
        let (stream, _) = pod.message().await;
        pod.send(reset(stream, Reason::REFUSED_STREAM)).await;
    }
    assert_own(&sent.whole().await, 502, "http_response_incomplete");
}

#[tokio::test]
async fn large_uploads_to_one_app_do_not_cost_another_its_retries() {
    let (busy, (pod, mut wires)) = (Pod::start(), WirePod::start());
    let shop = App::endpoints("shop", [&pod]).revision("protocol", "h2c");
    let apps = format!("{shop}{}", App::endpoints("busy", [&busy]));
    let gate = Setup::manifest(apps).args(&["--threads", "1"]).start().await;
    let mut unanswered = Vec::new();
    // Ever smaller, to use up all that is kept for retries.
    for (count, size) in [(34, 1 << 20), (18, 64 << 10), (10, 8 << 10)] {
        for _ in 0..count {
            let reply = gate.post("busy", "/", vec![0; size]).spawn();
            let mut exchange = busy.next().await;
            exchange.body().await;
            unanswered.push((reply, exchange));
        }
    }
    let sent = gate.post("shop", "/", noise(20_000)).spawn();
    let mut wire = wires.accept().await.serve_http2().await;
    let (stream, _) = wire.message().await;
    wire.send(reset(stream, Reason::REFUSED_STREAM)).await;
    tokio::spawn(async move {
        let (stream, body) = wire.message().await;
        wire.send(answer(stream, &body[..100])).await;
        wire.frame().await
    });
    assert_eq!(sent.await.ok().body, noise(20_000)[..100]);
}

#[tokio::test]
async fn an_idempotent_request_is_retried_once_when_a_reused_connection_closes() {
    for second_try_works in [true, false] {
        let (rig, mut wires) = scripted(Way::Http11, "http1").await;
        let mut reused = used_connection(&rig, &mut wires).await;
        let sent = rig.send(request("PUT", "/").body(crate::support::full("state")).unwrap());
        reused.head().await;
        drop(reused);
        let mut fresh = wires.asked().await;
        assert_eq!(fresh.take(5).await, b"state");
        if second_try_works {
            fresh.send(OK).await;
        }
        drop(fresh);
        assert_eq!(sent.whole().await.status, if second_try_works { 200 } else { 502 });
        assert!(wires.is_quiet());
    }
}

#[tokio::test]
async fn nothing_is_retried_once_its_response_has_begun() {
    let (rig, mut wires) = scripted(Way::Http11, "http1").await;
    let mut reused = used_connection(&rig, &mut wires).await;
    let sent = rig.send(get("/"));
    reused.head().await;
    reused.send("HTTP/1.1 2").await;
    drop(reused);
    assert_own(&sent.whole().await, 502, "http_response_incomplete");
    assert!(wires.is_quiet());
}

#[tokio::test]
async fn a_post_avoids_a_connection_that_its_pod_may_be_closing() {
    let (rig, mut wires) = scripted(Way::Http11, "http1").await;
    let _idle = used_connection(&rig, &mut wires).await;
    pause(1100).await;
    let sent = rig.send(post(""));
    wires.asked().await.send(OK).await;
    sent.whole().await.ok();
}
