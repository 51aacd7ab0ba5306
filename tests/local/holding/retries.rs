//! What is sent again, and what never is.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use h2::Reason;
use http::Response;
use http_body_util::BodyExt;
use tokio::io::AsyncReadExt;

use super::hold;
use crate::support::{App, Connection, Pod, Wakegate, full, until};

#[tokio::test]
async fn a_post_that_may_have_run_is_never_sent_again() {
    let record_and_close = |recorded: &Arc<AtomicUsize>| {
        let recorded = recorded.clone();
        Pod::raw(move |mut stream| {
            let recorded = recorded.clone();
            async move {
                if stream.read(&mut [0; 4096]).await.is_ok_and(|n| n > 0) {
                    recorded.fetch_add(1, SeqCst);
                }
            }
        })
    };
    let recorded = Arc::default();
    let pods = [record_and_close(&recorded), record_and_close(&recorded)];
    let gate = Wakegate::start(App::endpoints("shop", &pods)).await;
    gate.wait_for("shop", |shop| shop.ready == 2).await;
    assert_eq!(gate.post("shop", "/pay", "once").await.status, 502);
    assert_eq!(recorded.load(SeqCst), 1);
    // A GET may be repeated, but only once.
    assert_eq!(gate.get("shop", "/").await.status, 502);
    assert_eq!(recorded.load(SeqCst), 3);
}

#[tokio::test]
async fn a_refused_connection_sends_the_request_to_another_pod() {
    let broken = Pod::start();
    let good = Pod::serving(async |request| {
        let body = request.into_body().collect().await.unwrap();
        Response::new(full(body.to_bytes()))
    });
    let gate = Wakegate::start(App::endpoints("shop", [&broken, &good])).await;
    gate.wait_for("shop", |shop| shop.ready == 2).await;
    broken.close().await;
    // The choice between two idle pods is random, so go on until the closed one has been tried.
    until("the closed pod to be out", async || {
        assert_eq!(gate.post("shop", "/", "whole").await.ok().text(), "whole");
        gate.revision("shop").await.ready == 1
    })
    .await;
    broken.listen();
    gate.wait_for("shop", |shop| shop.ready == 2).await;
}

#[tokio::test]
async fn with_no_other_pod_a_refused_request_keeps_its_place() {
    let pod = Pod::start();
    let app = App::endpoints("shop", [&pod]).set("scaling.concurrencyLimit", 1);
    let gate = Wakegate::start(app).await;
    let running = gate.post("shop", "/running", "").spawn();
    let _exchange = pod.next().await;
    let first = hold(&gate, gate.post("shop", "/first", "one")).await;
    let second = hold(&gate, gate.post("shop", "/second", "two")).await;
    pod.close().await;
    assert_eq!(running.await.status, 502);
    gate.wait_for("shop", |shop| shop.ready == 0 && shop.held == 2).await;
    pod.listen();
    for (reply, body) in [(first, "one"), (second, "two")] {
        let mut exchange = pod.next().await;
        assert_eq!(exchange.body().await, body);
        exchange.reply("");
        reply.await.ok();
    }
}

#[tokio::test]
async fn a_request_that_is_refused_again_and_again_keeps_its_first_deadline() {
    let pod = refusing_streams(usize::MAX);
    let app = App::endpoints("shop", [&pod]).revision("protocol", "h2c");
    let gate = Wakegate::start(app.set("hold.timeout", "500ms")).await;
    let reply = gate.post("shop", "/", "never").await;
    assert!(reply.status.is_server_error() && reply.headers.contains_key("proxy-status"));
    gate.wait_for("shop", |shop| (shop.held, shop.in_flight) == (0, 0)).await;
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_with_its_body() {
    let pod = refusing_streams(1);
    let gate = Wakegate::start(App::endpoints("shop", [&pod]).revision("protocol", "h2c")).await;
    assert_eq!(gate.post("shop", "/", "again").await.ok().text(), "again");
}

/// An h2c pod that refuses its first `count` streams, and echoes the body of each later one.
fn refusing_streams(count: usize) -> Pod {
    let seen = Arc::new(AtomicUsize::new(0));
    Pod::raw(move |stream| {
        let seen = seen.clone();
        async move {
            let Ok(mut connection) = h2::server::handshake(stream).await else { return };
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                if seen.fetch_add(1, SeqCst) < count {
                    respond.send_reset(Reason::REFUSED_STREAM);
                    continue;
                }
                tokio::spawn(async move {
                    let mut answer = respond.send_response(Response::new(()), false).unwrap();
                    let mut body = request.into_body();
                    while let Some(data) = body.data().await {
                        answer.send_data(data.unwrap(), false).unwrap();
                    }
                    answer.send_data(Bytes::new(), true).unwrap();
                });
            }
        }
    })
}

/// A client, and a connection from its traffic thread to the pod that has been used once.
async fn warmed(pod: &Pod) -> (Wakegate, Connection) {
    let gate = Wakegate::start(App::endpoints("shop", [pod])).await;
    let mut client = Connection::http1(gate.address).await;
    let reply = client.send(gate.get("shop", "/warm")).await;
    pod.next().await.reply("");
    reply.await.ok();
    (gate, client)
}

#[tokio::test]
async fn an_idempotent_request_on_a_reused_connection_that_closes_is_retried() {
    let pod = Pod::start();
    let (gate, mut client) = warmed(&pod).await;
    let reply = client.send(gate.get("shop", "/").method("PUT").body("state")).await;
    assert_eq!(pod.next().await.body().await, "state");
    let mut again = pod.next().await;
    assert_eq!(again.body().await, "state");
    again.reply("stored");
    assert_eq!(reply.await.ok().text(), "stored");
}

#[tokio::test]
async fn an_idempotent_request_is_retried_only_once() {
    let pod = Pod::start();
    let (gate, mut client) = warmed(&pod).await;
    let reply = client.send(gate.get("shop", "/")).await;
    drop(pod.next().await);
    drop(pod.next().await);
    assert_eq!(reply.await.status, 502);
    assert_eq!(pod.requests(), 3);
}

#[tokio::test]
async fn a_post_on_a_reused_connection_that_closes_is_not_retried() {
    let pod = Pod::start();
    let (gate, mut client) = warmed(&pod).await;
    let reply = client.send(gate.post("shop", "/", "once")).await;
    drop(pod.next().await);
    assert_eq!(reply.await.status, 502);
    assert_eq!(pod.requests(), 2);
}
