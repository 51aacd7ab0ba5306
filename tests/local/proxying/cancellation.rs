//! Clients that leave while a pod has their request.

use super::kit::*;
use crate::support::{App, channel, pause, within_deadline};

fn finishing(app: App) -> App {
    app.revision("finishAbandoned", true).set("scaling.concurrencyLimit", 1)
}

#[tokio::test]
async fn the_pod_is_told_in_every_phase() {
    each_pairing(async |rig| {
        let answer = rig.send(get("/"));
        let mut exchange = rig.next().await;
        drop(answer);
        exchange.abandoned().await;

        let answer = rig.send(get("/"));
        let (down, _upload) = begin_answer(rig.next().await);
        drop(answer.begun().await);
        within_deadline("the download to be given up", down.closed()).await;
        rig.gate.wait_for_outcomes("shop", "cancelled", 2).await;
        rig.settled().await;
    })
    .await;
}

#[tokio::test]
async fn an_upload_that_is_broken_off_breaks_at_the_pod() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::Http11, protocol), finishing).await;
        let head = format!("POST / HTTP/1.1\r\nhost: {HOST}\r\ntransfer-encoding: chunked\r\n\r\n");
        let mut old = Wire::open(rig.gate.address, format!("{head}4\r\nhalf\r\n")).await;
        let mut exchange = rig.next().await;
        expect_data(exchange.request.body_mut(), "half").await;
        old.half_close().await;
        assert!(breaks(exchange.request.into_body()).await);

        let mut new = Wire::open_http2(rig.gate.address).await;
        new.send(frames::post(1, 0, &[])).await;
        let exchange = rig.next().await;
        new.send(frames::reset(1, h2::Reason::NO_ERROR)).await;
        assert!(breaks(exchange.request.into_body()).await);
        rig.gate.wait_for_outcomes("shop", "cancelled", 2).await;
    }
}

#[tokio::test]
async fn a_client_that_half_closes_has_left() {
    let rig = Rig::warm(Pairing::PLAIN, |app| app).await;
    let mut client = Wire::open(rig.gate.address, asking("shop")).await;
    let mut exchange = rig.next().await;
    client.half_close().await;
    exchange.abandoned().await;
    assert_eq!(client.rest().await.unwrap(), b"");
}

#[tokio::test]
async fn finish_abandoned_keeps_the_permit_until_the_response_ends() {
    for pairing in Pairing::MAIN {
        let rig = Rig::cold(pairing, finishing).await;
        let leaving = rig.send(post("work"));
        let exchange = rig.next().await;
        drop(leaving);
        let waiting = rig.send(get("/"));
        let still_waits = async || {
            pause(150).await;
            rig.gate.wait_for("shop", |shop| shop.held == 1 && shop.in_flight == 1).await;
            assert_eq!(rig.pod.requests(), 1);
        };
        still_waits().await;
        let (down, body) = channel();
        exchange.respond(http::Response::new(body));
        push(&down, noise(1 << 20));
        still_waits().await;
        assert!(!down.is_closed());
        drop(down);
        rig.next().await.reply("next");
        waiting.whole().await.ok();
        rig.gate.wait_for_outcomes("shop", "cancelled", 1).await;
    }
}

#[tokio::test]
async fn finish_abandoned_does_not_start_work_for_a_client_that_has_left() {
    for pairing in Pairing::MAIN {
        let rig = Rig::cold(pairing, finishing).await;
        let leaving = rig.send(post("work"));
        rig.gate.wait_for("shop", |shop| shop.held == 1).await;
        drop(leaving);
        rig.settled().await;
        let _answer = rig.send(get("/later"));
        assert_eq!(rig.next().await.path(), "/later");
    }
}
