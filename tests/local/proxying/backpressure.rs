//! One memory budget covers held bodies, released bodies and HTTP/2 windows. It slows senders
//! first, then refuses new requests, and never cuts a transfer.

use std::future::ready;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use http::Response;
use http_body_util::BodyExt;
use tokio::sync::watch;

use super::kit::*;
use crate::support::{App, Pod, Setup, Wakegate, full, until, within_deadline};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// This is an eighth of the default.
const BUDGET: usize = 32 * MIB;
const REFUSAL: &str = "the proxy has no memory left for this app\n";

/// Runs `apps` beside an App `other`.
async fn start(apps: impl std::fmt::Display, other: &Pod) -> Wakegate {
    let setup = Setup::manifest(format!("{apps}{}", App::endpoints("other", [other])));
    setup.args(&["--hold-memory", &BUDGET.to_string()]).start().await
}

async fn counted(gate: &Wakegate) -> usize {
    gate.metric("wakegate_held_bytes", &[]).await as usize
}

/// Its streams have little window, so a response that is not read stays in wakegate.
async fn connect(gate: &Wakegate) -> SendRequest<Bytes> {
    let tcp = tokio::net::TcpStream::connect(gate.address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(16 << 10).initial_connection_window_size(1 << 30);
    let (sender, connection) = builder.handshake(tcp).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn send(sender: &SendRequest<Bytes>, body: &Bytes) -> ResponseFuture {
    let head = request("POST", &format!("http://{HOST}/")).body(()).unwrap();
    let mut sender = sender.clone().ready().await.unwrap();
    let (response, mut stream) = sender.send_request(head, body.is_empty()).unwrap();
    if !body.is_empty() {
        stream.send_data(body.clone(), true).unwrap();
    }
    response
}

/// Returns how many of the responses are `expected`. All others must be refusals.
async fn count_whole(responses: Vec<ResponseFuture>, expected: &[u8]) -> usize {
    let reading = responses.into_iter().map(async |response| {
        let ((head, mut body), mut read) = (response.await.unwrap().into_parts(), Vec::new());
        while let Some(data) = body.data().await {
            let data = data.unwrap();
            body.flow_control().release_capacity(data.len()).unwrap();
            read.extend_from_slice(&data);
            // The reset of a refused upload may follow its response.
            if head.status == 503 {
                assert_eq!(read, REFUSAL.as_bytes());
                return false;
            }
        }
        assert!(read == expected, "{} with {} bytes", head.status, read.len());
        true
    });
    let whole = within_deadline("every response", join_all(reading)).await;
    whole.into_iter().filter(|whole| *whole).count()
}

/// Waits until each of `sent` requests is at the pod or has been refused.
async fn wait_until_decided(gate: &Wakegate, sent: usize) {
    let decided = async || {
        let refused = gate.outcomes("shop", "queue_full").await as usize;
        refused + gate.revision("shop").await.in_flight as usize == sent
    };
    until("every request to be admitted or refused", decided).await;
}

/// It reads nothing until it is told to, and then responds with the length of each body.
fn late_reader() -> (Pod, watch::Sender<bool>) {
    let (go, told) = watch::channel(false);
    let pod = Pod::serving(move |request| {
        let mut told = told.clone();
        async move {
            told.wait_for(|go| *go).await.unwrap();
            let (mut body, mut length) = (request.into_body(), 0);
            while let Some(frame) = body.frame().await {
                length += frame.unwrap().into_data().unwrap().len();
            }
            Response::new(full(length.to_string()))
        }
    });
    (pod, go)
}

/// Sends uploads to a pod that reads late, and returns how many arrive.
async fn upload_at_once(streams: usize) -> usize {
    let ((pod, go), other) = (late_reader(), named_pod("other"));
    let gate = start(App::endpoints("shop", [&pod]).revision("protocol", "h2c"), &other).await;
    #[cfg(target_os = "linux")]
    let before = gate.peak_memory();
    let (sender, upload, mut responses) = (connect(&gate).await, noise(320 * KIB), Vec::new());
    for _ in 0..streams {
        responses.push(send(&sender, &upload).await);
    }
    wait_until_decided(&gate, streams).await;
    assert_eq!(gate.post("other", "/", "order").await.ok().text(), "other /");
    go.send_replace(true);
    let arrived = count_whole(responses, upload.len().to_string().as_bytes()).await;
    until("the memory to be given back", async || counted(&gate).await == 0).await;
    #[cfg(target_os = "linux")]
    {
        let growth = gate.peak_memory() - before;
        assert!(growth < 3 * BUDGET, "it took {} MiB", growth / MIB);
    }
    arrived
}

#[tokio::test]
async fn uploads_whose_wide_windows_would_not_fit_are_slowed_and_all_arrive() {
    assert_eq!(upload_at_once(190).await, 190);
}

#[tokio::test]
async fn uploads_past_the_budget_are_refused_and_the_admitted_ones_arrive() {
    let arrived = upload_at_once(1000).await;
    assert!((190..1000).contains(&arrived), "{arrived} arrived");
}

#[tokio::test]
async fn downloads_that_lag_are_never_cut_and_new_ones_are_refused_past_the_budget() {
    for protocol in ["h2c", "http1"] {
        let (download, other) = (noise(128 * KIB), named_pod("other"));
        let sent = download.clone();
        let pod = Pod::serving(move |_| ready(Response::new(full(sent.clone()))));
        let shop = App::endpoints("shop", [&pod]).revision("protocol", protocol);
        let gate = start(shop, &other).await;
        let mut responses = Vec::new();
        while gate.outcomes("shop", "queue_full").await == 0 {
            assert!(responses.len() < 4000, "{protocol}: nothing was refused");
            let sender = connect(&gate).await;
            for _ in 0..100 {
                responses.push(send(&sender, &Bytes::new()).await);
            }
            wait_until_decided(&gate, responses.len()).await;
        }
        assert_eq!(gate.get("other", "/").await.ok().text(), "other /");
        let arrived = count_whole(responses, &download).await;
        assert!(arrived >= 190, "{protocol}: {arrived} arrived");
        until("the memory to be given back", async || counted(&gate).await == 0).await;
    }
}

#[tokio::test]
async fn released_bodies_count_until_their_pod_has_read_them() {
    let (pods, other) = ([Pod::closed(), Pod::closed(), Pod::closed()], named_pod("other"));
    let names = ["first", "second", "third"];
    let app = |(name, pod)| App::endpoints(name, [pod]).revision("protocol", "h2c").to_string();
    let gate = start(names.into_iter().zip(&pods).map(app).collect::<String>(), &other).await;
    let (upload, mut exchanges, mut replies) = (noise(10 * MIB), Vec::new(), Vec::new());
    for (turn, (name, pod)) in names.into_iter().zip(&pods).enumerate() {
        let count = if turn == 0 { 3 } else { 1 };
        replies.extend((0..count).map(|_| gate.post(name, "/", upload.clone()).spawn()));
        gate.wait_for(name, |app| app.held == count).await;
        if turn == 0 {
            until("the bodies to be read", async || counted(&gate).await == 30 * MIB).await;
        }
        pod.listen();
        for _ in 0..count {
            exchanges.push(pod.next().await);
        }
        // Each connection to a pod has taken its first window of 1 MiB at most.
        let counted = counted(&gate).await;
        assert!((25 * MIB..BUDGET + 3 * MIB).contains(&counted), "{} MiB", counted / MIB);
    }
    assert_eq!(gate.get("other", "/").await.ok().text(), "other /");
    // The streams of a pod share one window, so they are read together.
    let reading = exchanges.into_iter().map(async |mut exchange| {
        assert!(exchange.body().await == upload);
        exchange.reply("stored");
    });
    join_all(reading).await;
    join_all(replies).await.into_iter().for_each(|reply| drop(reply.ok()));
    until("the memory to be given back", async || counted(&gate).await == 0).await;
}
