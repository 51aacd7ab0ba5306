//! Requests for the App `shop`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use hyper::body::Frame;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

use crate::support::{Call, Pending, Reply, Revision, Wakegate, channel, until};

/// The pod that gave a successful answer.
#[track_caller]
pub fn instance(reply: Reply) -> String {
    reply.ok().header("x-sample-instance").into()
}

/// Tells a pod, once it listens, how to answer its probe.
pub async fn set_ready(pod: SocketAddr, ready: bool) {
    let target = format!("/healthz?ready={ready}");
    until("the pod to listen", async || Call::get(pod, &target).open().await.is_ok()).await;
}

impl Revision {
    /// Pods that have no address are left out.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.pods.iter().filter_map(|pod| pod.address).collect()
    }
}

/// A request that lasts exactly as long as the test wants: the app waits for its body to end.
pub struct OpenRequest(UnboundedSender<Frame<Bytes>>, Pending);

impl OpenRequest {
    pub fn send(gate: &Wakegate) -> Self {
        Self::of(gate.get("shop", "/"))
    }

    pub fn of(call: Call) -> Self {
        let (sender, body) = channel();
        sender.send(Frame::data("start".into())).unwrap();
        Self(sender, call.method("POST").stream(body).spawn())
    }

    /// Sends `count` at once, and waits until all of them are at pods.
    pub async fn in_flight(gate: &Wakegate, count: u32) -> Vec<Self> {
        let requests = (0..count).map(|_| Self::send(gate)).collect();
        gate.wait_for("shop", |shop| shop.in_flight == count && shop.held == 0).await;
        requests
    }

    /// Ends the requests, and returns the names of the pods that responded, without repeats.
    pub async fn finish(requests: impl IntoIterator<Item = Self>) -> Vec<String> {
        let mut pods = Vec::new();
        for Self(sender, reply) in requests {
            drop(sender);
            pods.push(instance(reply.await));
        }
        pods.sort();
        pods.dedup();
        pods
    }
}

/// Clients that each send one request after another.
pub struct Clients {
    stop: Arc<AtomicBool>,
    clients: JoinSet<Vec<Reply>>,
}

impl Clients {
    /// Each client cycles through the request durations in `lengths`, in milliseconds, from its own
    /// offset.
    pub fn start(
        gate: &Wakegate,
        method: &'static str,
        count: usize,
        lengths: &'static [u32],
    ) -> Self {
        Self::at(gate.address, method, count, lengths)
    }

    pub fn at(
        address: SocketAddr,
        method: &'static str,
        count: usize,
        lengths: &'static [u32],
    ) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let client = |number| {
            let stop = stop.clone();
            async move {
                let mut replies = Vec::new();
                for length in lengths.iter().cycle().skip(number).take_while(|_| !stop.load(SeqCst))
                {
                    let call = Call::get(address, &format!("/?sleep={length}ms"));
                    replies.push(call.host("shop.localhost").method(method).await);
                }
                replies
            }
        };
        Self { clients: (0..count).map(client).collect(), stop }
    }

    /// Asserts that all responses were successful, and returns them.
    pub async fn finish(self) -> Vec<Reply> {
        self.stop.store(true, SeqCst);
        let replies = self.clients.join_all().await;
        assert!(replies.iter().all(|replies| !replies.is_empty()));
        replies.into_iter().flatten().map(Reply::ok).collect()
    }
}
