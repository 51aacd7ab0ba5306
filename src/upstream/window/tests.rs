use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::*;
use crate::upstream::{BufferedIo, IncomingBody};

/// Returns the body of an upload whose client sends as much as it is allowed to.
async fn eager_upload() -> IncomingBody {
    let (near, far) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) = h2::client::handshake(near).await.unwrap();
    spawn_local(connection);
    let (accepted, body) = oneshot::channel();
    spawn_local(async move {
        let io = BufferedIo::new(far);
        io.edit_first_write(announce_first_window);
        let mut builder = h2::server::Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
        let serving = async {
            let mut server = builder.handshake::<_, Bytes>(io.clone()).await.unwrap();
            let (request, _responder) = server.accept().await.unwrap().unwrap();
            let window = ReceiveWindow::for_client(io.frame_queue());
            _ = accepted.send(IncomingBody::http2(request.into_body(), window));
            server.accept().await;
        };
        io.drive(serving).await;
    });
    let head = Request::post("http://shop/").body(()).unwrap();
    let (response, mut sending) = sender.send_request(head, false).unwrap();
    sending.send_data(vec![0; 16 << 20].into(), true).unwrap();
    spawn_local(response);
    body.await.unwrap()
}

/// Lets the sender use up its window, and returns how much it has sent.
async fn burst(body: &mut IncomingBody) -> u32 {
    sleep(Duration::from_secs(1)).await;
    let (promised, mut read) = (body.window().unwrap().open(), 0);
    while let Some(frame) = body.frame().now_or_never() {
        read += frame.unwrap().unwrap().into_data().unwrap().len() as u32;
    }
    assert!(u64::from(read) <= promised, "{read} bytes came, of {promised}");
    read
}

#[tokio::test(start_paused = true)]
async fn a_clients_window_begins_narrow_and_follows_its_target() {
    let test = async {
        let mut body = eager_upload().await;
        assert_eq!(burst(&mut body).await, FIRST_WINDOW);
        for target in [MIN_WINDOW, STREAM_WINDOW, MIN_WINDOW, FIRST_WINDOW] {
            body.window().unwrap().set_target(target);
            let mut sizes = Vec::new();
            for _ in 0..6 {
                sizes.push(burst(&mut body).await);
            }
            let expected = target / 2..=target + MIN_WINDOW / 2;
            assert!(sizes[2..].iter().all(|size| expected.contains(size)), "{target}: {sizes:?}");
        }
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test(start_paused = true)]
async fn a_sender_is_never_left_without_window_however_the_target_changes() {
    let test = async {
        let (mut body, mut random) = (eager_upload().await, fastrand::Rng::with_seed(1));
        let mut read = 0;
        while read < 16 << 20 {
            let target = random.choice([MIN_WINDOW, MIN_WINDOW, FIRST_WINDOW, STREAM_WINDOW]);
            body.window().unwrap().set_target(target.unwrap());
            for _ in 0..random.u32(1..24) {
                let frame = timeout(Duration::from_secs(1), body.frame()).await.unwrap();
                read += frame.map_or(0, |frame| frame.unwrap().into_data().unwrap().len());
            }
        }
    };
    LocalSet::new().run_until(test).await;
}
