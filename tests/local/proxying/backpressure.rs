//! HTTP/2 streams that nobody reads fill their windows, and there is a total for that.

use http::Response;

use super::kit::*;
use crate::support::{App, Pod, Wakegate, channel, until};

/// As many full windows as the total has room for.
const ROOM: u32 = 1024;

/// Sends `request` on more streams than that, and waits until those past it have been given up.
async fn block_streams(pod: Pod, outcome: &str, request: impl Fn(u32) -> Vec<u8>) {
    let other = named_pod("other");
    let shop = App::endpoints("shop", [&pod]).revision("protocol", "h2c");
    let gate = Wakegate::start(format!("{shop}{}", App::endpoints("other", [&other]))).await;
    let mut wires = Vec::new();
    for _ in 0..2 {
        let mut wire = Wire::open_http2(gate.address).await;
        // Its refusal comes after the settings, which are thus acknowledged.
        wire.send(frames::post(1, frames::END_STREAM, &[("te", "gzip")])).await;
        wire.frame().await;
        for number in 1..=750 {
            wire.send(request(2 * number + 1)).await;
        }
        wires.push(wire);
    }
    until("streams to be given up", async || gate.outcomes("shop", outcome).await >= 100).await;
    assert!(gate.revision("shop").await.in_flight >= ROOM);
    assert_eq!(gate.get("other", "/").await.ok().text(), "other /");
}

#[tokio::test]
async fn responses_that_a_client_does_not_read_are_bounded() {
    let pod = Pod::serving(|_| async {
        let (feed, body) = channel();
        push(&feed, noise(1024));
        push(&feed, noise(1024));
        tokio::spawn(async move { feed.closed().await });
        Response::new(body)
    });
    block_streams(pod, "stalled", |stream| frames::post(stream, frames::END_STREAM, &[])).await;
}

#[tokio::test]
async fn uploads_that_a_pod_does_not_read_are_bounded() {
    // It takes every stream, and grants no window beyond the first.
    let pod = Pod::raw(|tcp| async {
        if let Ok(1) = tcp.peek(&mut [0]).await {
            let mut wire = Wire(tokio::io::BufReader::new(tcp)).serve_http2().await;
            wire.frame().await;
            _ = wire.rest().await;
        }
    });
    // One byte of window lets a whole frame into the connection's queue, so it takes two to block.
    let data = |stream| frames::frame(frames::DATA, 0, stream, &noise(4096)).repeat(2);
    block_streams(pod, "queue_full", |stream| {
        [frames::post(stream, 0, &[]), data(stream)].concat()
    })
    .await;
}
