use std::future::pending;
use std::pin::pin;

use tokio::time::sleep;

use super::ClientProtocol::{Http2, Http11};
use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Plays `events` on a new connection, and returns when that timed out and whether it was aborted.
async fn closes_after(events: impl AsyncFnOnce(&Activity)) -> (Duration, bool) {
    let (activity, start) = (Activity::new(Mode::Serving), Instant::now());
    let serving = pin!(async {
        events(&activity).await;
        pending().await
    });
    activity.supervise(serving).await;
    (start.elapsed(), activity.is_aborted())
}

#[tokio::test(start_paused = true)]
async fn a_head_has_thirty_seconds_however_it_trickles_in() {
    assert_eq!(closes_after(async |_| {}).await, (HEAD_TIMEOUT, false));
    let later_head = closes_after(async |activity| {
        activity.on_head_read(Http11);
        sleep(MINUTE).await;
        loop {
            activity.on_head_begun();
            activity.on_bytes_moved();
            sleep(Duration::from_secs(7)).await;
        }
    });
    assert_eq!(later_head.await, (MINUTE + HEAD_TIMEOUT, false));
}

#[tokio::test(start_paused = true)]
async fn idleness_counts_from_the_end_of_the_last_request() {
    for (mode, timeout) in [(Mode::Reconnecting, IDLE_TIMEOUT), (Mode::Closing, CLOSING_TIMEOUT)] {
        let closed = closes_after(async |activity| {
            activity.on_head_read(Http11);
            activity.on_request_start(MINUTE);
            activity.drain(mode);
            sleep(2 * IDLE_TIMEOUT).await;
            activity.on_request_end(Instant::now());
        });
        assert_eq!(closed.await, (2 * IDLE_TIMEOUT + timeout, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tunnel_is_aborted_once_no_byte_has_moved_for_the_stall_timeout() {
    let closed = closes_after(async |activity| {
        activity.on_head_read(Http11);
        activity.on_request_start(2 * MINUTE);
        activity.on_upgrade();
        for _ in 0..5 {
            sleep(MINUTE).await;
            activity.on_bytes_moved();
        }
    });
    assert_eq!(closed.await, (7 * MINUTE, true));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_gets_the_latest_stall_timeout_or_on_http2_the_longest() {
    for (protocol, timeout) in [(Http11, MINUTE), (Http2, 5 * MINUTE)] {
        let closed = closes_after(async |activity| {
            activity.on_head_read(protocol);
            for stall_timeout in [5 * MINUTE, MINUTE] {
                activity.on_request_start(stall_timeout);
                activity.on_request_end(Instant::now());
            }
            activity.set_write_blocked(true);
        });
        assert_eq!(closed.await, (timeout, true));
    }
}
