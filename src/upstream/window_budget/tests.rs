use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use http_body_util::BodyExt;

use super::*;
use crate::upstream::IncomingBody;

fn backlogged(budget: &Rc<WindowBudget>, streams: usize) -> Vec<WindowShare> {
    let mut shares: Vec<_> = (0..streams).map(|_| WindowShare::new(budget)).collect();
    shares.iter_mut().for_each(|share| share.set_backlogged(true));
    shares
}

fn window(share: &WindowShare) -> u32 {
    share.budget.window - share.withheld() as u32
}

#[test]
fn only_the_connection_with_a_long_backlog_gets_small_windows() {
    let (other, busy) =
        (backlogged(&WindowBudget::downstream(), 2), backlogged(&WindowBudget::downstream(), 1024));
    assert_eq!((window(&busy[0]), window(&other[0])), (MIN_WINDOW, STREAM_WINDOW));
}

#[test]
fn many_short_backlogs_add_up() {
    let shares: Vec<_> = (0..64).map(|_| backlogged(&WindowBudget::downstream(), 8)).collect();
    assert_eq!(window(&shares[0][0]), MIN_SHARE / 8);
    assert_eq!(
        [WindowBudget::downstream().window, WindowBudget::upstream().window],
        [NARROW_WINDOW; 2]
    );
    drop(shares);
    assert_eq!((OPEN_ON_THREAD.get(), BACKLOGGED_ON_THREAD.get()), (0, 0));
    assert_eq!(
        [WindowBudget::downstream().window, WindowBudget::upstream().window],
        [STREAM_WINDOW; 2]
    );
}

#[tokio::test]
async fn a_sender_is_held_to_its_share_for_as_long_as_the_backlog_lasts() {
    let (near, far) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) = h2::client::handshake(near).await.unwrap();
    tokio::spawn(connection);
    let mut builder = h2::server::Builder::new();
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
    let mut server = builder.handshake::<_, Bytes>(far).await.unwrap();
    let head = Request::post("http://shop/").body(()).unwrap();
    let (_response, mut sending) = sender.send_request(head, false).unwrap();
    sending.send_data(vec![0; 4 << 20].into(), true).unwrap();
    let (request, _responder) = server.accept().await.unwrap().unwrap();
    tokio::spawn(async move { server.accept().await });

    let budget = WindowBudget::downstream();
    let others = backlogged(&budget, 1024);
    let mut body = IncomingBody::http2(request.into_body(), WindowShare::new(&budget));
    // Reads 1 MiB, and returns the most that had arrived at once.
    let mut largest_burst = async || {
        let (mut read, mut burst, mut largest) = (0, 0, 0);
        while read < 1 << 20 {
            let frame = match body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    burst = 0;
                    body.frame().await
                }
            };
            let length = frame.unwrap().unwrap().into_data().unwrap().len() as u32;
            (read, burst) = (read + length, burst + length);
            largest = largest.max(burst);
        }
        largest
    };
    // The first window is the sender's in any case.
    largest_burst().await;
    assert!(largest_burst().await <= MIN_WINDOW);
    drop(others);
    assert!(largest_burst().await > STREAM_WINDOW / 2);
}
