//! Early Hints and WebSockets for HTTP/2 clients.

use std::future::poll_fn;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::ext::Protocol;
use h2::{RecvStream, SendStream};
use http::{Response, request};
use serde_json::json;
use tokio::net::TcpStream;

use super::kit::*;
use crate::support::{App, Pod, until, within_deadline};

const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\n\
    upgrade: websocket\r\nsec-websocket-accept: proof\r\n\r\n";

async fn connect(rig: &Rig) -> SendRequest<Bytes> {
    let tcp = TcpStream::connect(rig.gate.address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let (sender, connection) = h2::client::handshake(tcp).await.unwrap();
    tokio::spawn(connection);
    until("the offer of RFC 8441", async || sender.is_extended_connect_protocol_enabled()).await;
    sender
}

fn websocket() -> request::Builder {
    request("CONNECT", &format!("http://{HOST}/chat")).extension(Protocol::from("websocket"))
}

fn plain() -> request::Builder {
    request("GET", &format!("http://{HOST}/"))
}

fn start(
    sender: &mut SendRequest<Bytes>,
    head: request::Builder,
) -> (ResponseFuture, SendStream<Bytes>) {
    let head = head.body(()).unwrap();
    let ends = head.method() == "GET";
    sender.send_request(head, ends).unwrap()
}

async fn begun(response: ResponseFuture) -> Response<RecvStream> {
    within_deadline("a response", response).await.unwrap()
}

async fn rest(mut stream: RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut all = Vec::new();
    while let Some(data) = within_deadline("more data", stream.data()).await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        all.extend_from_slice(&data);
    }
    Ok(all)
}

async fn wire_rig(protocol: &'static str, tune: impl FnOnce(App) -> App) -> (Rig, WirePod) {
    let (pod, wires) = WirePod::start();
    (Rig::around(Pairing(Way::H2c, protocol), pod, tune).await, wires)
}

async fn next_hints(response: &mut ResponseFuture) -> Option<Response<()>> {
    within_deadline("hints", poll_fn(|cx| response.poll_informational(cx)))
        .await
        .transpose()
        .unwrap()
}

#[tokio::test]
async fn early_hints_arrive_while_the_pod_is_still_working() {
    for (protocol, finishes) in [("http1", false), ("http1", true), ("h2c", false)] {
        let (rig, mut wires) =
            wire_rig(protocol, |app| app.revision("finishAbandoned", finishes)).await;
        let (mut response, _) = start(&mut connect(&rig).await, plain());
        let mut pod = wires.accept().await;
        if protocol == "h2c" {
            pod = pod.serve_http2().await;
            pod.message().await;
        } else {
            pod.head().await;
        }
        for link in ["</a.css>; rel=preload", "</b.js>; rel=preload"] {
            pod.send(match protocol {
                "h2c" => frames::headers(1, 0, &[(":status", "103"), ("link", link)]),
                _ => {
                    format!("HTTP/1.1 103\r\nlink: {link}\r\nconnection: keep-alive\r\n\r\n").into()
                }
            })
            .await;
            let hints = next_hints(&mut response).await.unwrap();
            assert_eq!(
                (hints.status().as_u16(), hints.headers()),
                (103, &header_map("link", link))
            );
        }
        pod.send(match protocol {
            "h2c" => frames::answer(1, b"page"),
            _ => "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage".into(),
        })
        .await;
        assert_eq!(rest(begun(response).await.into_body()).await.unwrap(), b"page");
    }
}

#[tokio::test]
async fn hints_for_an_http1_client_are_dropped_and_reach_no_later_client() {
    let (rig, mut wires) = wire_rig("http1", |app| app).await;
    let mut client = Wire::open(rig.gate.address, asking("shop")).await;
    let mut pod = wires.asked().await;
    pod.send("HTTP/1.1 103\r\nlink: </private>\r\n\r\nHTTP/1.1 204\r\n\r\n").await;
    assert_eq!(client.reply().await.status, 204);
    let (mut response, _) = start(&mut connect(&rig).await, plain());
    pod.head().await;
    pod.send("HTTP/1.1 204\r\n\r\n").await;
    assert!(next_hints(&mut response).await.is_none());
}

#[tokio::test]
async fn a_websocket_becomes_a_tunnel_to_an_http1_pod() {
    let (rig, mut wires) = wire_rig("http1", |app| {
        app.set("routes.0.methods", ["GET"])
            .set("routes.0.headers", json!({"upgrade": "websocket"}))
    })
    .await;
    let mut sender = connect(&rig).await;
    for key in [None, Some("dGhlIHNhbXBsZSBub25jZQ==")] {
        let head = key.iter().fold(websocket(), |head, key| head.header("sec-websocket-key", *key));
        let (response, mut upload) = start(&mut sender, head);
        let (up, down) = (noise(2_000_000), noise(2_000_001));
        upload.send_data(up.clone(), true).unwrap();
        let mut pod = wires.accept().await;
        let head = pod.head().await;
        assert!(
            head.starts_with("GET /chat HTTP/1.1") && head.contains("upgrade: websocket"),
            "{head}"
        );
        assert!(head.contains(&format!("sec-websocket-key: {}", key.unwrap_or(""))), "{head}");
        pod.send(SWITCH).await;
        let response = begun(response).await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers().contains_key("sec-websocket-accept"), key.is_some());
        assert!(pod.rest().await.unwrap() == up);
        assert_eq!(rig.gate.revision("shop").await.in_flight, 1);
        let sending = async {
            pod.send(&down).await;
            pod.half_close().await;
        };
        assert!(tokio::join!(rest(response.into_body()), sending).0.unwrap() == down);
    }
    rig.gate.wait_for_outcomes("shop", "1xx", 2).await;
    rig.settled().await;
}

#[tokio::test]
async fn a_tunnel_that_is_reset_or_silent_ends_alone() {
    let (rig, mut wires) = wire_rig("http1", |app| app.set("timeouts.stall", "1s")).await;
    let mut sender = connect(&rig).await;
    for resets in [false, true, false] {
        let (response, mut upload) = start(&mut sender, websocket());
        let mut pod = wires.asked().await;
        pod.send(SWITCH).await;
        let download = begun(response).await.into_body();
        if resets {
            upload.send_reset(h2::Reason::CANCEL);
        }
        assert!(rest(download).await.is_err());
        assert_eq!(pod.rest().await.unwrap_or_default(), b"");
    }
    rig.settled().await;
}

#[tokio::test]
async fn a_declined_websocket_never_looks_like_a_tunnel() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::H2c, protocol), |app| app).await;
        let mut sender = connect(&rig).await;
        for (sent, seen) in [(403, 403), (200, 400)] {
            let (response, _upload) = start(&mut sender, websocket());
            let refusal = Response::builder().status(sent).body(crate::support::full("no"));
            let asked = rig.next().await.respond(refusal.unwrap());
            assert_eq!(asked.headers()["upgrade"], "websocket");
            assert_eq!(begun(response).await.status(), seen);
        }
        let (response, _upload) = start(&mut sender, websocket().extension(Protocol::from("h2c")));
        assert_eq!(begun(response).await.status(), 405);
    }
}

#[tokio::test]
async fn a_websocket_reaches_a_port_that_is_said_to_speak_h2c_and_does_not() {
    let (rig, mut wires) = wire_rig("h2c", |app| app).await;
    let (response, _upload) = start(&mut connect(&rig).await, websocket());
    wires.asked().await.send("HTTP/1.1 505 HTTP Version Not Supported\r\n\r\n").await;
    let mut pod = wires.asked().await;
    pod.send(SWITCH).await;
    assert_eq!(begun(response).await.status(), 200);
}

#[tokio::test]
async fn a_pod_that_offers_the_extension_gets_the_connect_itself() {
    let pod = Pod::raw(|tcp| async {
        let handshake = h2::server::Builder::new().enable_connect_protocol().handshake(tcp);
        let Ok(mut connection) = handshake.await else { return };
        while let Some(Ok((request, mut responder))) = connection.accept().await {
            assert_eq!(request.extensions().get(), Some(&Protocol::from("websocket")));
            assert!(!request.headers().contains_key("sec-websocket-key"));
            let mut stream = responder.send_response(Response::new(()), false).unwrap();
            tokio::spawn(async move {
                let said = rest(request.into_body()).await.unwrap();
                stream.send_data(Bytes::from(said), true).unwrap();
            });
        }
    });
    let rig = Rig::around(Pairing(Way::H2c, "h2c"), pod, |app| app).await;
    let (response, mut upload) = start(&mut connect(&rig).await, websocket());
    let response = begun(response).await;
    assert_eq!(response.status(), 200);
    upload.send_data("hello".into(), true).unwrap();
    assert_eq!(rest(response.into_body()).await.unwrap(), b"hello");
    rig.settled().await;
}
