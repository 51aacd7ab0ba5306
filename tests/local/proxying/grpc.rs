//! gRPC, between tonic's client and tonic's server.

use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use http::uri::PathAndQuery;
use tokio::sync::mpsc::unbounded_channel;
use tonic::{Code, Request, Status};

use super::kit::echo::{self, Text};
use super::kit::*;
use crate::support::{App, Exchange, Pod, Wakegate, pause};

const GRPC: Pairing = Pairing(Way::H2c, "h2c");

fn method(path: &'static str) -> PathAndQuery {
    PathAndQuery::from_static(path)
}

async fn unary(gate: &Wakegate, app: &str, message: &str) -> Result<String, Status> {
    let mut client = echo::client(gate, app).await;
    let response = client.unary(Request::new(message.into()), method("/Echo/One"), Text).await;
    Ok(response?.into_inner())
}

async fn serve(Exchange { request, answer }: Exchange) {
    _ = answer.send(echo::serve(request).await);
}

/// Makes `call` twice: once held, once warm.
async fn cold_and_warm(call: impl AsyncFn(&Wakegate)) {
    let rig = Rig::cold(GRPC, |app| app).await;
    for _cold_then_warm in 0..2 {
        tokio::join!(call(&rig.gate), async { serve(rig.next().await).await });
        rig.settled().await;
    }
}

#[track_caller]
fn assert_is_the_pods_error(status: &Status) {
    assert_eq!((status.code(), status.message()), (Code::ResourceExhausted, "100% gone"));
    assert_eq!(status.details(), b"\x00\xff");
    assert_eq!(status.metadata().get("x-left").unwrap(), "0");
}

#[tokio::test]
async fn a_unary_call() {
    let message = "m".repeat(1 << 20);
    cold_and_warm(async |gate| assert!(unary(gate, "shop", &message).await.unwrap() == message))
        .await;
}

#[tokio::test]
async fn a_unary_call_that_fails_in_its_head() {
    cold_and_warm(async |gate| {
        assert_is_the_pods_error(&unary(gate, "shop", "fail").await.unwrap_err());
    })
    .await;
}

#[tokio::test]
async fn a_stream_from_the_server() {
    cold_and_warm(async |gate| {
        let (mut client, call) = (echo::client(gate, "shop").await, Request::new("a b c".into()));
        let words = client.server_streaming(call, method("/Echo/Split"), Text).await.unwrap();
        assert_eq!(words.into_inner().try_collect::<Vec<_>>().await.unwrap(), ["a", "b", "c"]);
    })
    .await;
}

#[tokio::test]
async fn a_stream_from_the_client() {
    cold_and_warm(async |gate| {
        let mut client = echo::client(gate, "shop").await;
        let call = Request::new(stream::iter(["a", "b", "c"].map(String::from)));
        let joined = client.client_streaming(call, method("/Echo/Join"), Text).await.unwrap();
        assert_eq!(joined.into_inner(), "a b c");
    })
    .await;
}

#[tokio::test]
async fn a_two_way_stream_ends_with_the_pods_status() {
    for fails in [false, true] {
        cold_and_warm(async |gate| {
            let (sender, mut messages) = unbounded_channel();
            let call = Request::new(stream::poll_fn(move |cx| messages.poll_recv(cx)));
            let mut client = echo::client(gate, "shop").await;
            let echoes = client.streaming(call, method("/Echo/Each"), Text).await;
            let mut echoes = echoes.unwrap().into_inner();
            for number in 0..10 {
                sender.send(number.to_string()).unwrap();
                assert_eq!(echoes.message().await.unwrap(), Some(number.to_string()));
            }
            if fails {
                sender.send("fail".into()).unwrap();
                assert_is_the_pods_error(&echoes.message().await.unwrap_err());
            } else {
                drop(sender);
                let trailers = echoes.trailers().await.unwrap().unwrap();
                assert_eq!(trailers.get("grpc-status").unwrap(), "0");
            }
        })
        .await;
    }
}

#[tokio::test]
async fn thousands_of_tiny_messages_wait_without_ending_the_connection() {
    const COUNT: usize = 10_000;
    const MESSAGE: &[u8] = b"\0\0\0\0\x01m";
    let rig = Rig::cold(GRPC, |app| app).await;
    let mut client = Wire::open_http2(rig.gate.address).await;
    client.send(frames::post(1, 0, &[("content-type", "application/grpc")])).await;
    client.send(frames::frame(frames::DATA, 0, 1, MESSAGE).repeat(COUNT)).await;
    client.send(frames::frame(frames::DATA, frames::END_STREAM, 1, &[])).await;
    // Once a later stream is held too, all of the first has been read.
    client.send(frames::post(3, frames::END_STREAM, &[])).await;
    rig.gate.wait_for("shop", |shop| shop.held == 2).await;

    let mut exchanges = [rig.next().await, rig.next().await];
    exchanges.sort_by_key(|exchange| !exchange.request.headers().contains_key("content-type"));
    let [mut call, _other] = exchanges;
    assert!(call.body().await == MESSAGE.repeat(COUNT));
    call.reply("done");
    assert_eq!(client.message().await, (1, b"done".to_vec()));
}

#[tokio::test]
async fn the_time_held_comes_out_of_the_deadline() {
    let rig = Rig::cold(GRPC, |app| app).await;
    let mut call = Request::new("hello".to_owned());
    call.set_timeout(Duration::from_secs(90));
    let mut client = echo::client(&rig.gate, "shop").await;
    let (echoed, ()) = tokio::join!(client.unary(call, method("/Echo/One"), Text), async {
        rig.gate.wait_for("shop", |shop| shop.held == 1).await;
        pause(300).await;
        let exchange = rig.next().await;
        let left = exchange.request.headers()["grpc-timeout"].to_str().unwrap();
        let micros: u64 = left.strip_suffix('u').unwrap().parse().unwrap();
        assert!((30_000_000..89_700_000).contains(&micros), "{left}");
        serve(exchange).await;
    });
    assert_eq!(echoed.unwrap().into_inner(), "hello");
}

#[tokio::test]
async fn a_deadline_that_passes_while_held_ends_the_call() {
    let rig = Rig::cold(GRPC, |app| app).await;
    // Not tonic, which would keep the deadline itself.
    let call = rig.gate.post("shop", "/Echo/One", "").h2c().header("grpc-timeout", "100m");
    let reply = call.header("content-type", "application/grpc+proto").await.ok();
    assert_eq!((reply.header("grpc-status"), reply.body.len()), ("4", 0));
    rig.settled().await;
}

#[tokio::test]
async fn wakegates_own_responses_have_a_grpc_status() {
    let (asleep, broken) = (Pod::closed(), Pod::start());
    let late = App::endpoints("late", [&asleep]).set("hold.timeout", "50ms");
    let failing = App::endpoints("failing", [&broken]).revision("protocol", "h2c");
    let gate = Wakegate::start(format!("{late}{failing}")).await;
    let (failed, ()) = tokio::join!(unary(&gate, "failing", ""), async {
        drop(broken.next().await);
    });
    for (ended, code) in [
        (unary(&gate, "nobody", "").await, Code::Unimplemented),
        (unary(&gate, "late", "").await, Code::DeadlineExceeded),
        (failed, Code::Unavailable),
    ] {
        let status = ended.unwrap_err();
        assert_eq!(status.code(), code, "{status}");
        assert!(status.metadata().contains_key("proxy-status") && status.message().contains("app"));
    }
}

#[tokio::test]
async fn calls_on_one_connection_spread_over_all_pods() {
    let pods = [(); 3].map(|()| Pod::serving(echo::serve));
    let gate = Wakegate::start(App::endpoints("shop", &pods).revision("protocol", "h2c")).await;
    gate.wait_for("shop", |shop| shop.ready == 3).await;
    let (mut client, mut open) = (echo::client(&gate, "shop").await, Vec::new());
    for _ in 0..6 {
        let call = Request::new(stream::pending::<String>());
        open.push(client.streaming(call, method("/Echo/Each"), Text).await.unwrap());
        client.ready().await.unwrap();
    }
    assert_eq!(pods.each_ref().map(Pod::requests), [2, 2, 2]);
}

#[tokio::test]
async fn calls_wake_a_process_again_after_it_has_slept() {
    let app = App::sample("shop", &[]).revision("protocol", "h2c");
    let gate = Wakegate::start(app.set("scaling.scaleToZeroAfter", "100ms")).await;
    for _wake in 0..2 {
        gate.wait_for("shop", |shop| shop.desired == 0 && shop.pods.is_empty()).await;
        assert_eq!(unary(&gate, "shop", "hello").await.unwrap(), "hello");
    }
}
