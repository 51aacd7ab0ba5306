//! Clients and pods for every protocol, down to single bytes and frames.

mod authority;
pub mod echo;
pub mod frames;
mod rig;
mod wire;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc::UnboundedSender;

pub use self::authority::Authority;
pub use self::rig::{HOST, Pairing, Rig, Way, each_pairing, get, post, request};
pub use self::wire::{Wire, WirePod};
use crate::support::{Exchange, Pod, Reply, Wakegate, channel, full, within_deadline};

/// The bytes of a GET for `<app>.localhost`.
pub fn asking(app: &str) -> String {
    format!("GET / HTTP/1.1\r\nhost: {app}.localhost\r\n\r\n")
}

/// Feeds a body, which ends when this is dropped.
pub type Feed = UnboundedSender<Frame<Bytes>>;

pub fn push(feed: &Feed, data: impl Into<Bytes>) {
    feed.send(Frame::data(data.into())).unwrap();
}

pub fn header_map(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
}

/// Begins an answer of unknown length. Gives its feed, and the request's body.
pub fn begin_answer(exchange: Exchange) -> (Feed, Incoming) {
    let (feed, body) = channel();
    (feed, exchange.respond(Response::new(body)).into_body())
}

/// Reads `wanted` from a body that need not have ended.
pub async fn expect_data(body: &mut Incoming, wanted: &str) {
    let mut read = Vec::new();
    while read.len() < wanted.len() {
        let frame =
            within_deadline("more of the body", body.frame()).await.expect("the body ended");
        read.extend(frame.unwrap().into_data().unwrap());
    }
    assert_eq!(String::from_utf8_lossy(&read), wanted);
}

/// Whether a body ends in an error, so that it cannot pass for complete.
pub async fn breaks(body: Incoming) -> bool {
    within_deadline("the body's end", body.collect()).await.is_err()
}

/// Bytes in which any loss, repetition or swap shows.
pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

/// A pod that answers with its name and the target that it was asked for.
pub fn named_pod(name: &'static str) -> Pod {
    Pod::serving(move |request| async move {
        Response::new(full(format!("{name} {}", request.uri().path_and_query().unwrap())))
    })
}

/// Asserts that wakegate itself has answered, with this status and RFC 9209 error type.
#[track_caller]
pub fn assert_own(reply: &Reply, status: u16, error: &str) {
    assert_eq!(reply.status, status, "{reply:?}");
    assert_eq!(reply.header("proxy-status"), format!("wakegate; error={error}"));
    assert_eq!(reply.header("cache-control"), "no-store");
    assert!(reply.header("date").ends_with(" GMT"), "{reply:?}");
    assert_eq!(reply.text().lines().count(), 1, "{reply:?}");
    assert!(!reply.text().contains("127.0.0.1"), "{reply:?}");
}

/// Waits until nothing is held or in flight.
pub async fn settled(gate: &Wakegate, app: &str) {
    gate.wait_for(app, |app| app.held == 0 && app.in_flight == 0).await;
}
