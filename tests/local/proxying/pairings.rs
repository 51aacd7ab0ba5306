//! Whole messages, from every kind of client to both kinds of pod, cold and then warm.

use http::{Response, Version};
use http_body_util::BodyExt;
use hyper::body::Frame;

use super::kit::*;
use crate::support::{channel, full};

#[tokio::test]
async fn a_request_and_its_response_pass_unchanged() {
    let (upload, download) = (noise(700_001), noise(900_001));
    each_pairing(async |rig| {
        for _cold_then_warm in 0..2 {
            let head = request("PATCH", "/a%20b/%2F;c?q=%26&r=").header("x-list", "1");
            let head = head.header("x-list", "2").header("x-latin", &b"caf\xe9"[..]);
            let answer = rig.send(head.body(full(upload.clone())).unwrap());

            let mut exchange = rig.next().await;
            let asked = &exchange.request;
            let version = if rig.protocol == "h2c" { Version::HTTP_2 } else { Version::HTTP_11 };
            assert_eq!((asked.version(), asked.method().as_str()), (version, "PATCH"));
            assert_eq!(asked.uri().path_and_query().unwrap(), "/a%20b/%2F;c?q=%26&r=");
            let hosts = asked.headers().get_all("host").iter().map(|host| host.to_str().unwrap());
            assert_eq!(Vec::from_iter(hosts.chain(asked.uri().host())), [HOST]);
            assert_eq!(Vec::from_iter(asked.headers().get_all("x-list")), ["1", "2"]);
            assert_eq!(asked.headers()["x-latin"].as_bytes(), b"caf\xe9");
            assert_eq!(asked.headers()["content-length"], "700001");
            assert!(exchange.body().await == upload);
            let head = Response::builder().status(418).header("set-cookie", "a=1");
            let head = head.header("set-cookie", "b=2");
            exchange.respond(head.body(full(download.clone())).unwrap());

            let reply = answer.whole().await;
            assert_eq!(reply.status, 418);
            assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["a=1", "b=2"]);
            assert_eq!(reply.header("content-length"), "900001");
            assert!(!reply.headers.contains_key("proxy-status"));
            assert!(reply.body == download);
        }
        rig.gate.wait_for_outcomes("shop", "4xx", 2).await;
        rig.settled().await;
    })
    .await;
}

#[tokio::test]
async fn responses_without_a_body_keep_their_status_and_length() {
    each_pairing(async |rig| {
        let answer = rig.send(request("HEAD", "/").body(full("")).unwrap());
        let head = Response::builder().header("content-length", "1234");
        rig.next().await.respond(head.body(full("")).unwrap());
        let reply = answer.whole().await.ok();
        assert_eq!((reply.header("content-length"), reply.body.len()), ("1234", 0));

        for status in [200, 204, 304] {
            let answer = rig.send(get("/"));
            let exchange = rig.next().await;
            assert!(!exchange.request.headers().contains_key("transfer-encoding"));
            exchange.respond(Response::builder().status(status).body(full("")).unwrap());
            let reply = answer.whole().await;
            assert_eq!((reply.status.as_u16(), reply.body.len()), (status, 0));
        }
        rig.gate.wait_for_outcomes("shop", "2xx", 3).await;
    })
    .await;
}

#[tokio::test]
async fn trailers_pass_both_ways() {
    let with_trailer = |value| {
        let (feed, body) = channel();
        push(&feed, "content");
        feed.send(Frame::trailers(header_map("x-sum", value))).unwrap();
        body
    };
    each_pairing(async |rig| {
        // HTTP/1.0 has no chunks, and so no trailers.
        for _cold_then_warm in (0..2).filter(|_| rig.way != Way::Http10) {
            let head = request("POST", "/").header("te", "trailers").header("trailer", "x-sum");
            let answer = rig.send(head.body(with_trailer("up")).unwrap());

            let mut exchange = rig.next().await;
            assert_eq!(exchange.request.headers()["te"], "trailers");
            let upload = exchange.request.body_mut().collect().await.unwrap();
            assert_eq!(upload.trailers(), Some(&header_map("x-sum", "up")));
            assert_eq!(upload.to_bytes(), "content");
            let head = Response::builder().header("trailer", "x-sum");
            exchange.respond(head.body(with_trailer("down")).unwrap());

            let reply = answer.whole().await.ok();
            assert_eq!(reply.text(), "content");
            assert_eq!(reply.trailers, header_map("x-sum", "down"));
        }
    })
    .await;
}

#[tokio::test]
async fn heads_of_64_kib_pass_both_ways() {
    let token = "t".repeat(64 << 10);
    for way in [Way::Http11, Way::H2c] {
        let (pod, mut wires) = WirePod::start();
        let rig = Rig::around(Pairing(way, "http1"), pod, |app| app).await;
        let answer = rig.send(request("GET", "/").header("x-big", &token).body(full("")).unwrap());
        let mut wire = wires.accept().await;
        assert!(wire.head().await.contains(&token));
        wire.send(format!("HTTP/1.1 200 OK\r\nx-big: {token}\r\ncontent-length: 0\r\n\r\n")).await;
        assert!(answer.whole().await.ok().header("x-big") == token);
    }
}

#[tokio::test]
async fn a_get_keeps_a_body_of_unknown_length() {
    let rig = Rig::warm(Pairing(Way::H2c, "http1"), |app| app).await;
    let (feed, body) = channel();
    push(&feed, "query");
    drop(feed);
    let _answer = rig.send(request("GET", "/").body(body).unwrap());
    assert_eq!(rig.next().await.body().await, "query");
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::around(Pairing::PLAIN, named_pod("shop"), |app| app).await;
    let requests = format!(
        "GET /1 HTTP/1.1\r\nhost: {HOST}\r\n\r\n\
         GET /2 HTTP/1.1\r\nhost: nobody.localhost\r\n\r\n\
         POST /3 HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: 2\r\n\r\nhi\
         OPTIONS * HTTP/1.1\r\nhost: {HOST}\r\n\r\n\
         GET http://{HOST}/5 HTTP/1.1\r\nhost: ignored.localhost\r\n\r\n\
         nonsense\r\n\r\n"
    );
    let mut wire = Wire::open(rig.gate.address, requests).await;
    assert_eq!(wire.reply().await.text(), "shop /1");
    assert_own(&wire.reply().await, 404, "destination_not_found");
    for text in ["shop /3", "shop *", "shop /5"] {
        assert_eq!(wire.reply().await.text(), text);
    }
    assert_own(&wire.reply().await, 400, "http_request_error");
    assert_eq!(wire.rest().await.unwrap(), b"");
}

#[tokio::test]
async fn an_absolute_target_names_the_only_host_that_the_pod_sees() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::Http11, protocol), |app| app).await;
        let request = format!("GET http://{HOST}?q HTTP/1.1\r\nhost: other.localhost\r\n\r\n");
        let _client = Wire::open(rig.gate.address, request).await;
        let asked = rig.next().await.request;
        assert!(asked.headers().values().all(|value| value != "other.localhost"), "{asked:?}");
        assert_eq!((asked.uri().path(), asked.uri().query()), ("/", Some("q")));
    }
}

#[tokio::test]
async fn an_http10_client_may_keep_its_connection_and_name_no_host() {
    let any_host = |app: crate::support::App| app.set("routes.0.hosts", ["*"]);
    let rig = Rig::warm(Pairing::PLAIN, any_host).await;
    let mut wire = Wire::open(rig.gate.address, "").await;
    for _twice in 0..2 {
        wire.send("GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n").await;
        let exchange = rig.next().await;
        assert_eq!(exchange.request.headers()["host"], rig.pod.to_string());
        exchange.reply("hello");
        assert_eq!(wire.reply().await.ok().text(), "hello");
    }
}

#[tokio::test]
async fn an_old_pod_may_end_its_response_by_closing() {
    for way in [Way::Http10, Way::Http11, Way::H2c] {
        let (pod, mut wires) = WirePod::start();
        let rig = Rig::around(Pairing(way, "http1"), pod, |app| app).await;
        let answer = rig.send(get("/"));
        wires.asked().await.send("HTTP/1.0 200 OK\r\n\r\nall of it").await;
        assert_eq!(answer.whole().await.ok().text(), "all of it");
    }
}

#[tokio::test]
async fn early_hints_are_skipped_and_the_response_passes() {
    let (pod, mut wires) = WirePod::start();
    let rig = Rig::around(Pairing::PLAIN, pod, |app| app).await;
    let mut client = Wire::open(rig.gate.address, asking("shop")).await;
    let mut wire = wires.asked().await;
    wire.send("HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n").await;
    wire.send("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage").await;
    assert_eq!(client.reply().await.ok().text(), "page");
}
