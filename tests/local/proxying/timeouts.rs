//! Each timeout runs in its own phase, and in no other.

use futures_util::future::join_all;
use serde_json::json;

use super::kit::*;
use crate::support::{App, channel, pause};

/// Runs `test` on both protocols on both sides, all at once.
async fn side_by_side(test: impl AsyncFn(Pairing)) {
    join_all(Pairing::MAIN.map(|pairing| test(pairing))).await;
}

fn one_permit(app: App) -> App {
    app.set("scaling.concurrencyLimit", 1).set("timeouts.slowUpload", "200ms")
}

#[tokio::test]
async fn a_response_that_does_not_begin_in_time_is_a_504() {
    side_by_side(async |pairing| {
        let rig = Rig::warm(pairing, |app| app.set("timeouts.responseStart", "500ms")).await;
        for request in [get("/"), post("order")] {
            let answer = rig.send(request);
            let mut exchange = rig.next().await;
            exchange.body().await;
            assert_own(&answer.whole().await, 504, "http_response_timeout");
            exchange.abandoned().await;
        }
        rig.gate.wait_for_outcomes("shop", "response_timeout", 2).await;
        assert_eq!(rig.pod.requests(), 2);
    })
    .await;
}

#[tokio::test]
async fn response_start_runs_once_the_pod_has_the_stated_length() {
    let rig = Rig::warm(Pairing::PLAIN, |app| app.set("timeouts.responseStart", "500ms")).await;
    let mut client = Wire::open_http2(rig.gate.address).await;
    client.send(frames::post(1, 0, &[("content-length", "5")])).await;
    client.send(frames::frame(frames::DATA, 0, 1, b"order")).await;
    let mut exchange = rig.next().await;
    assert_eq!(exchange.body().await, "order");
    client.send(frames::frame(frames::DATA, frames::END_STREAM, 1, &[])).await;
    assert_eq!(client.message().await.1, b"the app did not answer in time\n");
}

#[tokio::test]
async fn response_start_counts_neither_the_hold_nor_the_upload_nor_the_download() {
    side_by_side(async |pairing| {
        let rig = Rig::cold(pairing, |app| app.set("timeouts.responseStart", "1s")).await;
        let (up, body) = channel();
        let answer = rig.send(request("POST", "/").body(body).unwrap());
        pause(1100).await;
        let mut exchange = rig.next().await;
        pause(1100).await;
        drop(up);
        exchange.body().await;
        let (down, _upload) = begin_answer(exchange);
        pause(1100).await;
        push(&down, "late");
        drop(down);
        assert_eq!(answer.whole().await.ok().text(), "late");
    })
    .await;
}

#[tokio::test]
async fn the_hold_timeout_and_stall_do_not_hurry_a_pod_that_is_thinking() {
    side_by_side(async |pairing| {
        let tune = |app: App| app.set("hold.timeout", "1s").set("timeouts.stall", "1s");
        let rig = Rig::warm(pairing, tune).await;
        let answer = rig.send(post("question"));
        let exchange = rig.next().await;
        pause(1300).await;
        exchange.reply("answer");
        assert_eq!(answer.whole().await.ok().text(), "answer");
    })
    .await;
}

#[tokio::test]
async fn a_routes_timeout_overrides_the_apps() {
    let rig = Rig::warm(Pairing::PLAIN, |app| {
        let patient =
            json!({"hosts": [HOST], "paths": ["/slow"], "timeouts": {"responseStart": "5m"}});
        app.set("timeouts.responseStart", "100ms")
            .set("routes", [json!({"hosts": [HOST]}), patient])
    })
    .await;
    let slow = rig.send(get("/slow"));
    let exchange = rig.next().await;
    assert_own(&rig.send(get("/")).whole().await, 504, "http_response_timeout");
    exchange.reply("done");
    slow.whole().await.ok();
}

#[tokio::test]
async fn bytes_either_way_keep_a_body_from_stalling_and_silence_breaks_it() {
    side_by_side(async |pairing| {
        let rig = Rig::warm(pairing, |app| app.set("timeouts.stall", "1500ms")).await;
        let (up, body) = channel();
        let answer = rig.send(request("POST", "/").body(body).unwrap());
        let (down, mut upload) = begin_answer(rig.next().await);
        let mut download = answer.begun().await.into_body();
        for (feed, body) in [(&up, &mut upload), (&down, &mut download)] {
            for _ in 0..8 {
                pause(200).await;
                push(feed, "tick");
                expect_data(body, "tick").await;
            }
        }
        assert!(breaks(download).await && breaks(upload).await, "{pairing:?}");
        rig.gate.wait_for_outcomes("shop", "stalled", 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off_and_can_tell() {
    let block = noise(1 << 20);
    join_all([Way::Http10, Way::Http11, Way::H2c].map(async |way| {
        let rig = Rig::warm(Pairing(way, "http1"), |app| app.set("timeouts.stall", "1s")).await;
        let answer = rig.send(get("/"));
        let (down, _upload) = begin_answer(rig.next().await);
        (0..200).for_each(|_| push(&down, block.clone()));
        let unread = answer.begun().await.into_body();
        rig.gate.wait_for_outcomes("shop", "stalled", 1).await;
        assert!(breaks(unread).await, "{way:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_stalled_upload_is_a_408_and_breaks_at_the_pod() {
    side_by_side(async |pairing| {
        let rig = Rig::warm(pairing, |app| app.set("timeouts.stall", "500ms")).await;
        let (_up, body) = channel();
        let answer = rig.send(request("POST", "/").body(body).unwrap());
        let exchange = rig.next().await;
        assert_own(&answer.whole().await, 408, "http_request_error");
        assert!(breaks(exchange.request.into_body()).await, "{pairing:?}");
    })
    .await;
}

#[tokio::test]
async fn a_slow_upload_keeps_its_permit_only_until_another_request_needs_it() {
    side_by_side(async |pairing| {
        let rig = Rig::warm(pairing, one_permit).await;
        let (up, body) = channel();
        let slow = rig.send(request("POST", "/").body(body).unwrap());
        let mut exchange = rig.next().await;
        for _ in 0..5 {
            pause(100).await;
            push(&up, "drip");
            expect_data(exchange.request.body_mut(), "drip").await;
        }
        let waiting = rig.send(get("/"));
        assert_own(&slow.whole().await, 408, "http_request_error");
        rig.next().await.reply("at last");
        waiting.whole().await.ok();
    })
    .await;
}

#[tokio::test]
async fn a_slow_upload_is_left_alone_where_cutting_it_would_help_nobody() {
    let rig = Rig::warm(Pairing::PLAIN, |app| app.set("timeouts.slowUpload", "200ms")).await;
    let (up, body) = channel();
    let slow = rig.send(request("POST", "/").body(body).unwrap());
    let mut exchange = rig.next().await;
    rig.pod.stop_listening().await;
    let _waiting = rig.send(get("/"));
    rig.gate.wait_for("shop", |shop| shop.held == 1).await;
    pause(600).await;
    assert_eq!(rig.gate.outcomes("shop", "stalled").await, 0);
    drop(up);
    exchange.body().await;
    exchange.reply("done");
    slow.whole().await.ok();
}
