//! Bodies that flow: events, full duplex, early answers, and more than fits in memory.

use http::Response;
use http_body_util::BodyExt;

use super::kit::*;
use crate::support::{channel, full, pause, within_deadline};

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent() {
    each_pairing(async |rig| {
        for _cold_then_warm in 0..2 {
            let answer = rig.send(get("/events"));
            let (feed, body) = channel();
            let head = Response::builder().header("content-type", "text/event-stream");
            rig.next().await.respond(head.body(body).unwrap());
            let mut events = answer.begun().await.into_body();
            for number in 0..3 {
                let event = format!("data: {number}\n\n");
                push(&feed, event.clone());
                expect_data(&mut events, &event).await;
            }
            assert_eq!(rig.gate.revision("shop").await.in_flight, 1);
            drop(feed);
            assert_eq!(events.collect().await.unwrap().to_bytes(), "");
            rig.settled().await;
        }
    })
    .await;
}

#[tokio::test]
async fn both_bodies_flow_at_once() {
    each_pairing(async |rig| {
        // An HTTP/1.0 upload must know its length.
        for _cold_then_warm in (0..2).filter(|_| rig.way != Way::Http10) {
            let (up, body) = channel();
            push(&up, "first");
            let answer = rig.send(request("POST", "/").body(body).unwrap());
            let (down, mut upload) = begin_answer(rig.next().await);
            let mut download = answer.begun().await.into_body();
            expect_data(&mut upload, "first").await;
            for _round in 0..3 {
                push(&down, "ping");
                expect_data(&mut download, "ping").await;
                push(&up, "pong");
                expect_data(&mut upload, "pong").await;
            }
            drop(up);
            assert!(!breaks(upload).await);
            drop(down);
            assert!(!breaks(download).await);
        }
    })
    .await;
}

#[tokio::test]
async fn a_pod_may_refuse_an_upload_before_it_has_ended() {
    each_pairing(async |rig| {
        let (up, body) = channel();
        push(&up, noise(100_000));
        let head = request("POST", "/").header("content-length", "100000000");
        let answer = rig.send(head.body(body).unwrap());
        let refusal = Response::builder().status(413).body(full("too large")).unwrap();
        rig.next().await.respond(refusal);
        let reply = answer.whole().await;
        assert_eq!((reply.status.as_u16(), &*reply.text()), (413, "too large"));
        rig.settled().await;
    })
    .await;
}

#[tokio::test]
async fn an_early_response_reaches_a_client_that_reads_only_after_it_has_written() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::Http11, protocol), |app| app).await;
        let head = format!("PUT / HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: 20000000\r\n\r\n");
        let mut wire = Wire::open(rig.gate.address, head).await;
        rig.next().await.respond(Response::builder().status(413).body(full("no")).unwrap());
        wire.send(vec![0; 20_000_000]).await;
        assert_eq!(wire.reply().await.status, 413);
    }
}

#[tokio::test]
async fn an_upload_goes_on_while_its_client_reads_none_of_a_large_response() {
    let rig = Rig::warm(Pairing::PLAIN, |app| app).await;
    let (upload, download) = ("0123456789".repeat(6_000_000), noise(60_000_000));
    let head = format!("PUT / HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: 60000000\r\n\r\n");
    let mut wire = Wire::open(rig.gate.address, head).await;
    let mut arriving = rig.next().await.respond(Response::new(full(download.clone()))).into_body();
    // By then the answer has filled every buffer on its way.
    pause(300).await;
    tokio::join!(wire.send(&upload), expect_data(&mut arriving, &upload));
    assert!(wire.reply().await.body == download);
}

#[tokio::test]
async fn an_upload_may_go_on_after_its_whole_response() {
    for pairing in Pairing::MAIN {
        let rig = Rig::warm(pairing, |app| app).await;
        let (up, body) = channel();
        let answer = rig.send(request("POST", "/").body(body).unwrap());
        let mut upload = rig.next().await.respond(Response::new(full("thanks"))).into_body();
        assert_eq!(answer.whole().await.ok().text(), "thanks");
        push(&up, "late");
        drop(up);
        expect_data(&mut upload, "late").await;
        assert!(!breaks(upload).await, "{pairing:?}");
    }
}

#[tokio::test]
async fn an_upload_may_end_with_trailers_after_its_whole_response() {
    for protocol in ["http1", "h2c"] {
        let rig = Rig::warm(Pairing(Way::Http11, protocol), |app| app).await;
        let fields = format!("host: {HOST}\r\ntransfer-encoding: chunked\r\ntrailer: x-sum");
        let mut wire =
            Wire::open(rig.gate.address, format!("PUT / HTTP/1.1\r\n{fields}\r\n\r\n")).await;
        // Without the close, this pod's server would itself miss the end.
        let thanks = Response::builder().header("connection", "close").body(full("thanks"));
        let upload = rig.next().await.respond(thanks.unwrap()).into_body();
        assert_eq!(wire.reply().await.text(), "thanks");
        wire.send("4\r\nlate\r\n0\r\nx-sum: 4\r\n\r\n").await;
        let upload = within_deadline("the upload's end", upload.collect()).await.unwrap();
        assert_eq!(upload.trailers(), Some(&header_map("x-sum", "4")), "{protocol}");
        assert_eq!(upload.to_bytes(), "late");
    }
}

#[tokio::test]
async fn a_chunked_upload_that_ends_before_its_response_keeps_its_connection() {
    let rig = Rig::warm(Pairing::PLAIN, |app| app).await;
    let mut wire = Wire::open(rig.gate.address, "").await;
    for _request in 0..2 {
        wire.send(format!("PUT / HTTP/1.1\r\nhost: {HOST}\r\ntransfer-encoding: chunked\r\n\r\n"))
            .await;
        let mut exchange = rig.next().await;
        wire.send("2\r\nup\r\n0\r\nx-sum: 2\r\n\r\n").await;
        assert_eq!(exchange.body().await, "up");
        exchange.respond(Response::new(full("thanks")));
        assert_eq!(wire.reply().await.text(), "thanks");
    }
}

#[tokio::test]
async fn a_held_body_beyond_what_is_read_ahead_arrives_whole() {
    let upload = noise(3_000_000);
    for pairing in Pairing::MAIN {
        let rig = Rig::cold(pairing, |app| app.set("hold.maxBodyBytes", "64Ki")).await;
        let (feed, body) = channel();
        push(&feed, upload.clone());
        drop(feed);
        let _answer = rig.send(request("POST", "/").body(body).unwrap());
        assert!(rig.next().await.body().await == upload, "{pairing:?}");
    }
}

#[cfg(target_os = "linux")]
mod in_constant_memory {
    use futures_util::stream;
    use http_body_util::StreamBody;
    use hyper::body::{Frame, Incoming};

    use super::*;
    use crate::support::Body;

    const MIB: usize = 1 << 20;

    fn mebibytes(count: usize) -> Body {
        let blocks = std::iter::repeat_n(noise(MIB), count).map(|block| Ok(Frame::data(block)));
        StreamBody::new(stream::iter(blocks)).boxed_unsync()
    }

    /// Starts late, so that wakegate must first hold the sender back.
    async fn check(mut body: Incoming, count: usize) {
        pause(300).await;
        let (twice, mut read) = (noise(MIB).repeat(2), 0);
        while let Some(frame) = body.frame().await {
            let data = frame.unwrap().into_data().unwrap();
            assert!(data == twice[read % MIB..][..data.len()], "it differs after {read} bytes");
            read += data.len();
        }
        assert_eq!(read, count * MIB);
    }

    async fn each_way(pairing: Pairing, count: usize) {
        let rig = Rig::cold(pairing, |app| app.set("hold.maxBodyBytes", "1Mi")).await;
        let before = rig.gate.peak_memory();
        let answer = rig.send(request("POST", "/").body(mebibytes(count)).unwrap());
        let upload = rig.next().await.respond(Response::new(mebibytes(count))).into_body();
        tokio::join!(check(upload, count), check(answer.begun().await.into_body(), count));
        let growth = rig.gate.peak_memory() - before;
        assert!(growth < 32 * MIB, "{pairing:?} took {growth} bytes");
    }

    #[tokio::test]
    async fn a_gigabyte_passes_each_way() {
        each_way(Pairing::PLAIN, 1024).await;
    }

    #[tokio::test]
    async fn large_bodies_pass_over_http2_and_tls() {
        each_way(Pairing(Way::H2c, "h2c"), 96).await;
        each_way(Pairing(Way::H2Tls, "http1"), 64).await;
    }
}
