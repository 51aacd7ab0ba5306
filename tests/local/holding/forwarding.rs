//! The choice of pod, and how long a request counts as in flight.

use http::Response;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{burst, hold};
use crate::support::{App, Pod, Reply, Wakegate, channel};

#[tokio::test]
async fn a_request_goes_to_the_least_loaded_pod() {
    let gate = Wakegate::start(App::sample("shop", &[]).set("scaling.minScale", 2)).await;
    gate.wait_for("shop", |shop| shop.ready == 2).await;
    let long = gate.get("shop", "/events?every=1h").open().await.unwrap();
    for _ in 0..20 {
        let reply = gate.get("shop", "/").await.ok();
        assert_ne!(reply.header("x-sample-instance"), long.headers()["x-sample-instance"]);
        gate.wait_for("shop", |shop| shop.in_flight == 1).await;
    }
}

#[tokio::test]
async fn a_waiting_request_takes_whichever_permit_is_freed() {
    let pods = [Pod::start(), Pod::start(), Pod::start()];
    let app = App::endpoints("shop", &pods).set("scaling.concurrencyLimit", 1);
    let gate = Wakegate::start(app).await;
    let mut replies = burst(&gate, 3, "/");
    let mut running = Vec::new();
    for pod in &pods {
        running.push(pod.next().await);
    }
    let mut successors = Vec::new();
    for (pod, exchange) in pods.iter().zip(running).rev() {
        replies.push(hold(&gate, gate.get("shop", "/next")).await);
        exchange.reply("");
        let next = pod.next().await;
        assert_eq!(next.path(), "/next");
        successors.push(next);
    }
}

#[tokio::test]
async fn a_request_is_in_flight_until_its_response_ends() {
    let pod = Pod::start();
    let app = App::endpoints("shop", [&pod]).set("scaling.concurrencyLimit", 1);
    let gate = Wakegate::start(app).await;
    let (frames, body) = channel();
    let answer = async { pod.next().await.respond(Response::new(body)) };
    let (streaming, _) = tokio::join!(gate.get("shop", "/").open(), answer);
    let second = hold(&gate, gate.get("shop", "/")).await;
    assert_eq!((gate.revision("shop").await.in_flight, pod.requests()), (1, 1));
    drop(frames);
    Reply::read(streaming.unwrap()).await.unwrap().ok();
    pod.next().await.reply("");
    second.await.ok();
    gate.wait_for("shop", |shop| shop.in_flight == 0).await;
}

#[tokio::test]
async fn a_tunnel_is_in_flight_until_it_closes() {
    let gate = Wakegate::start(App::sample("shop", &[]).set("scaling.concurrencyLimit", 1)).await;
    let call = gate.get("shop", "/").header("connection", "upgrade").header("upgrade", "echo");
    let upgraded = hyper::upgrade::on(call.open().await.unwrap()).await.unwrap();
    let mut tunnel = TokioIo::new(upgraded);
    let second = hold(&gate, gate.get("shop", "/")).await;
    tunnel.write_u8(7).await.unwrap();
    assert_eq!(tunnel.read_u8().await.unwrap(), 7);
    assert_eq!(gate.revision("shop").await.held, 1);
    drop(tunnel);
    second.await.ok();
}

#[tokio::test]
async fn a_client_that_hangs_up_is_a_cancellation_and_not_an_error() {
    let pod = Pod::start();
    let gate = Wakegate::start(App::endpoints("shop", [&pod])).await;
    for call in [gate.get("shop", "/"), gate.get("shop", "/").h2c()] {
        let client = call.spawn();
        let mut exchange = pod.next().await;
        assert_eq!(gate.revision("shop").await.in_flight, 1);
        drop(client);
        exchange.abandoned().await;
        gate.wait_for("shop", |shop| shop.in_flight == 0).await;
    }
    gate.wait_for_outcomes("shop", "cancelled", 2).await;
    assert_eq!(gate.metric("wakegate_requests_total", &[("app", "shop")]).await, 2.0);
    assert!(gate.wait_for_line("cancel").await.contains("INFO"));
}

#[tokio::test]
async fn a_client_that_hangs_up_in_the_middle_of_the_response_frees_its_permit() {
    let gate = Wakegate::start(App::sample("shop", &[])).await;
    drop(gate.get("shop", "/events?every=1h").open().await.unwrap());
    gate.wait_for_outcomes("shop", "cancelled", 1).await;
    gate.wait_for("shop", |shop| shop.in_flight == 0).await;
}
