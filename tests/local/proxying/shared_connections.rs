//! Two Apps on one client connection: the timeouts of one never end a request of the other.

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::io::BufReader;
use tokio::net::TcpSocket;

use super::kit::frames::{DATA, END_STREAM, RESET};
use super::kit::*;
use crate::support::{App, Pod, Wakegate, pause};

/// More than the sockets between a pod and a client can hold.
const LARGE: usize = 32 << 20;

/// The App `hasty` has a short stall timeout, and `patient` the default one.
struct TwoApps {
    gate: Wakegate,
    hasty: Pod,
    patient: Pod,
}

impl TwoApps {
    async fn start() -> Self {
        let (hasty, patient) = (Pod::start(), Pod::start());
        let apps = App::endpoints("hasty", [&hasty]).set("timeouts.stall", "500ms");
        let gate = Wakegate::start(format!("{apps}{}", App::endpoints("patient", [&patient])));
        Self { gate: gate.await, hasty, patient }
    }

    /// An HTTP/2 client whose windows are so wide that only its socket holds an answer back.
    async fn http2_client(&self) -> Wire {
        let mut client = Wire::open_http2(self.gate.address).await;
        client.send(frames::widest_windows()).await;
        client
    }

    /// A client that takes so little that a small answer stays in wakegate's socket.
    async fn narrow_client(&self) -> Wire {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(2048).unwrap();
        Wire(BufReader::new(socket.connect(self.gate.address).await.unwrap()))
    }
}

fn ask(stream: u32, app: &str) -> Vec<u8> {
    let host = format!("{app}.localhost");
    let fields = [(":method", "GET"), (":scheme", "http"), (":authority", &host), (":path", "/")];
    frames::headers(stream, END_STREAM, &fields)
}

fn zeros(length: usize) -> Bytes {
    vec![0; length].into()
}

/// Reads until `streams` have all ended. Gives the length of each body, or `None` for a reset.
async fn lengths<const N: usize>(client: &mut Wire, streams: [u32; N]) -> [Option<usize>; N] {
    let (mut lengths, mut open) = ([Some(0); N], N);
    while open > 0 {
        let frame = client.frame().await;
        let length = &mut lengths[streams.iter().position(|id| *id == frame.stream).unwrap()];
        match frame.kind {
            DATA => *length = length.map(|length| length + frame.payload.len()),
            RESET => *length = None,
            _ => {}
        }
        open -= usize::from(frame.kind == RESET || frame.flags & END_STREAM != 0);
    }
    lengths
}

#[tokio::test]
async fn a_paused_http2_download_outlasts_another_apps_stall_timeout() {
    join_all([(1, 3), (3, 1)].map(async |(hasty, patient)| {
        let apps = TwoApps::start().await;
        let mut client = apps.http2_client().await;
        for stream in [1, 3] {
            client.send(ask(stream, if stream == hasty { "hasty" } else { "patient" })).await;
        }
        apps.hasty.next().await.reply("done");
        apps.gate.wait_for_outcomes("hasty", "2xx", 1).await;
        apps.patient.next().await.reply(zeros(LARGE));
        pause(1500).await;
        assert_eq!(lengths(&mut client, [hasty, patient]).await, [Some(4), Some(LARGE)]);
    }))
    .await;
}

#[tokio::test]
async fn a_stalled_http2_download_loses_only_its_own_stream() {
    let apps = TwoApps::start().await;
    let mut client = apps.http2_client().await;
    client.send([ask(1, "patient"), ask(3, "hasty")].concat()).await;
    let unanswered = apps.patient.next().await;
    apps.hasty.next().await.reply(zeros(LARGE));
    apps.gate.wait_for_outcomes("hasty", "stalled", 1).await;
    // This answer ends while the socket is still and so waits in the connection's queue.
    unanswered.reply("late");
    pause(1000).await;
    assert_eq!(lengths(&mut client, [1, 3]).await, [Some(4), None]);
}

#[tokio::test]
async fn an_http2_connection_serves_another_app_after_its_only_stream_stalled() {
    let apps = TwoApps::start().await;
    let mut client = apps.http2_client().await;
    client.send(ask(1, "hasty")).await;
    apps.hasty.next().await.reply(zeros(LARGE));
    apps.gate.wait_for_outcomes("hasty", "stalled", 1).await;
    pause(1000).await;
    client.send(ask(3, "patient")).await;
    assert_eq!(lengths(&mut client, [1]).await, [None]);
    apps.patient.next().await.reply("next");
    assert_eq!(lengths(&mut client, [3]).await, [Some(4)]);
}

#[tokio::test]
async fn each_pipelined_request_has_its_own_apps_stall_timeout() {
    let apps = TwoApps::start().await;
    let requests = ["hasty", "patient", "hasty"].map(asking).concat();
    let mut client = apps.narrow_client().await;
    client.send(requests).await;
    apps.hasty.next().await.reply("done");
    apps.patient.next().await.reply(zeros(LARGE));
    pause(1500).await;
    assert_eq!(client.reply().await.text(), "done");
    assert_eq!(client.reply().await.body.len(), LARGE);
    apps.hasty.next().await.reply(zeros(LARGE));
    apps.gate.wait_for_outcomes("hasty", "stalled", 1).await;
}

#[tokio::test]
async fn cutting_an_http1_response_leaves_the_unread_one_before_it_whole() {
    let apps = TwoApps::start().await;
    let mut client = apps.narrow_client().await;
    client.send(["patient", "hasty"].map(asking).concat()).await;
    apps.patient.next().await.reply(noise(12_000));
    apps.hasty.next().await.reply(zeros(LARGE));
    apps.gate.wait_for_outcomes("hasty", "stalled", 1).await;
    assert!(client.reply().await.body == noise(12_000));
}
