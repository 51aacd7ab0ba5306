//! Logins that authenticate a connection, as NTLM does: they work, and nobody inherits one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tokio::sync::Notify;

use super::kit::*;
use crate::support::{
    App, Body, BoxError, Call, Connection, Pod, PodStatus, Reply, Setup, Wakegate, full, pause,
    until,
};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

/// A pod that logs a connection in by two steps, `NTLM hello` and then `NTLM <user>`. It answers
/// with the user's name, and holds a request for `/slow` until it is told to go on.
struct LoginPod {
    pod: Pod,
    state: Arc<PodState>,
}

#[derive(Default)]
struct PodState {
    logged_in: AtomicUsize,
    go_on: Notify,
}

enum Step {
    Anonymous,
    Challenged,
    User(String),
}

impl LoginPod {
    fn start() -> Self {
        let state = Arc::new(PodState::default());
        let shared = state.clone();
        let pod = Pod::raw(move |tcp| {
            let (state, step) = (shared.clone(), Arc::new(Mutex::new(Step::Anonymous)));
            async move {
                let service = service_fn(|request| answer(request, state.clone(), step.clone()));
                let builder = auto::Builder::new(TokioExecutor::new());
                _ = builder.serve_connection(TokioIo::new(tcp), service).await;
                if let Step::User(_) = *step.lock().unwrap() {
                    state.logged_in.fetch_sub(1, SeqCst);
                }
            }
        });
        Self { pod, state }
    }

    /// How many of its open connections have a user.
    fn logged_in(&self) -> usize {
        self.state.logged_in.load(SeqCst)
    }
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<PodState>,
    step: Arc<Mutex<Step>>,
) -> Result<Response<Body>, BoxError> {
    let (head, body) = request.into_parts();
    body.collect().await?;
    if head.uri.path() == "/slow" {
        state.go_on.notified().await;
    }
    let credentials = head.headers.get("authorization").map(|value| value.to_str().unwrap());
    let mut step = step.lock().unwrap();
    match (&*step, credentials.and_then(|value| value.strip_prefix("NTLM "))) {
        (Step::Anonymous, Some("hello")) => *step = Step::Challenged,
        (Step::Challenged, Some(user)) => {
            *step = Step::User(user.into());
            state.logged_in.fetch_add(1, SeqCst);
        }
        _ => {}
    }
    Ok(match &*step {
        Step::User(user) => Response::new(full(user.clone())),
        _ => Response::builder().status(401).header("www-authenticate", "NTLM").body(full(""))?,
    })
}

/// One thread has one pool, so every client could be given every connection.
async fn start(apps: impl std::fmt::Display) -> Wakegate {
    Setup::manifest(apps).args(&["--threads", "1"]).start().await
}

/// Starts the App `shop`, and waits for all its pods.
async fn start_shop(pods: &[LoginPod], tune: impl FnOnce(App) -> String) -> Wakegate {
    let gate = start(tune(App::endpoints("shop", pods.iter().map(|pod| &pod.pod)))).await;
    gate.wait_for("shop", |shop| shop.ready as usize == pods.len()).await;
    gate
}

async fn ask(client: &mut Connection, call: Call) -> Reply {
    client.send(call).await.await
}

async fn log_in(gate: &Wakegate, client: &mut Connection, app: &str, user: &str) {
    let step = |word: &str| gate.get(app, "/").header("authorization", &format!("NTLM {word}"));
    assert_eq!(ask(client, step("hello")).await.status, 401);
    assert_eq!(ask(client, step(user)).await.ok().text(), user);
}

async fn logged_in(gate: &Wakegate, user: &str) -> Connection {
    let mut client = Connection::http1(gate.address).await;
    log_in(gate, &mut client, "shop", user).await;
    client
}

#[tokio::test]
async fn a_login_serves_only_its_own_client_and_closes_with_it() {
    for protocol in ["http1", "h2c"] {
        let pods = [LoginPod::start()];
        let gate = start_shop(&pods, |app| app.revision("protocol", protocol).to_string()).await;
        let (mut ann, mut bob) = (logged_in(&gate, "ann").await, logged_in(&gate, "bob").await);
        assert_eq!(gate.get("shop", "/").await.status, 401);
        assert_eq!(gate.get("shop", "/").h2c().await.status, 401);
        assert_eq!(ask(&mut ann, gate.get("shop", "/")).await.text(), "ann");
        assert_eq!(ask(&mut bob, gate.get("shop", "/")).await.text(), "bob");

        drop((ann, bob));
        until("the logins to close", async || pods[0].logged_in() == 0).await;
        assert_eq!(gate.get("shop", "/").await.status, 401);
    }
}

#[tokio::test]
async fn every_spelling_and_position_keeps_a_connection_from_other_clients() {
    let (pod, mut wires) = WirePod::start();
    let gate = start(App::endpoints("shop", [&pod])).await;
    let mut open = Vec::new();
    for (request, response) in [
        ("Authorization: NTLM abc\r\n", ""),
        ("authorization: \t nEgOtIaTe\tabc\r\n", ""),
        ("authorization: Basic abc\r\nauthorization: Kerberos abc\r\n", ""),
        ("authorization: CredSSP abc\r\n", ""),
        ("", "WWW-Authenticate: Negotiate\r\n"),
        ("", "www-authenticate: Basic realm=\"a, b\",ntlm\r\n"),
        ("", "www-authenticate: Bearer\r\nwww-authenticate: Nego2\r\n"),
        ("", "www-authenticate: NTLM\r\nconnection: www-authenticate\r\n"),
        ("", "proxy-authenticate: NTLM\r\n"),
        // This one shows that the connection before it was not reused either.
        ("", ""),
    ] {
        println!("{request:?} {response:?}");
        let head = format!("GET / HTTP/1.1\r\nhost: {HOST}\r\n{request}\r\n");
        let mut client = Wire::open(gate.address, head).await;
        let mut pod = wires.asked().await;
        pod.send(format!("HTTP/1.1 200 OK\r\n{response}content-length: 0\r\n\r\n")).await;
        client.reply().await.ok();
        open.push((client, pod));
    }
}

#[tokio::test]
async fn other_logins_leave_a_connection_shared() {
    let (pod, mut wires) = WirePod::start();
    let gate = start(App::endpoints("shop", [&pod])).await;
    let first = gate.get("shop", "/").header("authorization", "Bearer ntlm").spawn();
    let mut pod = wires.asked().await;
    pod.send("HTTP/1.1 401 No\r\nwww-authenticate: Basic\r\ncontent-length: 0\r\n\r\n").await;
    assert_eq!(first.await.status, 401);
    let second = gate.get("shop", "/").spawn();
    pod.head().await;
    pod.send(OK).await;
    second.await.ok();
}

#[tokio::test]
async fn a_login_keeps_to_its_revision_and_pod_beside_one_to_another_app() {
    let pods = [(); 5].map(|()| LoginPod::start());
    let revision = |name: &str, pods: &[LoginPod]| {
        let endpoints: Vec<_> = pods.iter().map(|pod| pod.pod.to_string()).collect();
        json!({"name": name, "weight": 1, "endpoints": endpoints})
    };
    let revisions = [revision("v1", &pods[..2]), revision("v2", &pods[2..4])];
    let shop = App::new("shop", json!({"revisions": revisions}));
    let gate = start(format!("{shop}{}", App::endpoints("wiki", [&pods[4].pod]))).await;
    let mut client = logged_in(&gate, "ann").await;
    assert_eq!(ask(&mut client, gate.get("wiki", "/")).await.status, 401);
    log_in(&gate, &mut client, "wiki", "editor").await;
    // Any other POST would avoid a connection that has been idle for this long.
    pause(1100).await;
    for _ in 0..20 {
        assert_eq!(ask(&mut client, gate.post("shop", "/", "order")).await.text(), "ann");
        assert_eq!(ask(&mut client, gate.post("wiki", "/", "edit")).await.text(), "editor");
    }
}

#[tokio::test]
async fn a_login_outlasts_an_upload_that_ends_after_its_response() {
    let (pod, mut wires) = WirePod::start();
    let gate = start(App::endpoints("shop", [&pod])).await;
    let head = format!("POST / HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: 4\r\n");
    let mut client = Wire::open(gate.address, head + "authorization: NTLM a\r\n\r\nup").await;
    let mut pinned = wires.asked().await;
    pinned.send(OK).await;
    client.reply().await.ok();
    client.send(format!("up{}", asking("shop"))).await;
    assert_eq!(pinned.take(4).await, b"upup");
    pinned.head().await;
    pinned.send(OK).await;
    client.reply().await.ok();

    let other = gate.get("shop", "/").spawn();
    wires.asked().await.send(OK).await;
    other.await.ok();
}

#[tokio::test]
async fn a_login_waits_for_its_full_pod_and_holds_up_nobody() {
    let (pods, spare) = ([Pod::start(), Pod::start()], named_pod("spare"));
    let shop = App::endpoints("shop", &pods).set("scaling.concurrencyLimit", 1);
    let shop = shop.set("fallback", json!({"app": "spare", "after": "0s"}));
    let gate = start(format!("{shop}{}", App::endpoints("spare", [&spare]))).await;
    gate.wait_for("shop", |shop| shop.ready == 2).await;
    let next = async || {
        tokio::select! {
            exchange = pods[0].next() => (0, exchange),
            exchange = pods[1].next() => (1, exchange),
        }
    };
    let mut client = Connection::http1(gate.address).await;
    let login = client.send(gate.get("shop", "/").header("authorization", "NTLM a")).await;
    let (own, exchange) = next().await;
    exchange.reply("");
    login.await.ok();
    settled(&gate, "shop").await;

    let _others = [(); 2].map(|()| gate.get("shop", "/").spawn());
    let (at_own, at_other) = (pods[own].next().await, pods[1 - own].next().await);
    let waiting = client.send(gate.get("shop", "/waiting")).await;
    gate.wait_for("shop", |shop| shop.held == 1).await;
    at_other.reply("");
    gate.wait_for("shop", |shop| shop.in_flight == 1 && shop.held == 1).await;
    let later = gate.get("shop", "/later").spawn();
    pods[1 - own].next().await.reply("later");
    assert_eq!(later.await.ok().text(), "later");

    at_own.reply("");
    pods[own].next().await.reply("at last");
    assert_eq!(waiting.await.ok().text(), "at last");
}

#[tokio::test]
async fn a_pod_that_gets_no_new_requests_gets_none_through_a_login() {
    let (old, new) = ([LoginPod::start()], LoginPod::start());
    let gate = start_shop(&old, |app| app.to_string()).await;
    let mut client = logged_in(&gate, "ann").await;
    let open = client.send(gate.get("shop", "/slow")).await;
    gate.wait_for("shop", |shop| shop.in_flight == 1).await;
    gate.rewrite(App::endpoints("shop", [&new.pod]));
    let is_new = |pod: &PodStatus| pod.address == Some(new.pod.address) && pod.state == "ready";
    gate.wait_for("shop", |shop| shop.pods.iter().any(is_new)).await;
    old[0].state.go_on.notify_one();
    assert_eq!(open.await.ok().text(), "ann");

    assert_eq!(ask(&mut client, gate.get("shop", "/")).await.status, 401);
    log_in(&gate, &mut client, "shop", "ann").await;
    until("the old login to close", async || old[0].logged_in() == 0).await;
}

#[tokio::test]
async fn a_login_at_a_fallback_works_and_is_not_shared() {
    let (asleep, spares) = (Pod::closed(), [(); 3].map(|()| LoginPod::start()));
    let fallback = json!({"app": "spare", "after": "0s"});
    let shop = App::endpoints("shop", [&asleep]).set("fallback", fallback);
    let spare = App::endpoints("spare", spares.iter().map(|spare| &spare.pod));
    let gate = start(format!("{shop}{spare}")).await;
    let mut client = logged_in(&gate, "ann").await;
    for _ in 0..10 {
        assert_eq!(gate.get("shop", "/").await.status, 401);
        assert_eq!(gate.get("spare", "/").await.status, 401);
        assert_eq!(ask(&mut client, gate.get("shop", "/")).await.text(), "ann");
    }
}

#[tokio::test]
async fn no_stream_of_an_http2_client_inherits_a_login() {
    let (pod, mut wires) = WirePod::start();
    let gate = start(App::endpoints("shop", [&pod])).await;
    let mut ingress = Connection::h2c(gate.address).await;
    let login = ingress.send(gate.get("shop", "/").header("authorization", "Negotiate a")).await;
    let mut used = wires.asked().await;
    used.send(OK).await;
    login.await.ok();
    let other = ingress.send(gate.get("shop", "/")).await;
    assert_eq!(used.rest().await.unwrap(), b"");
    wires.asked().await.send(OK).await;
    other.await.ok();
}

#[tokio::test]
async fn credentials_never_travel_on_a_shared_http2_connection() {
    let (pod, mut wires) = WirePod::start();
    let gate = start(App::endpoints("shop", [&pod]).revision("protocol", "h2c")).await;
    let mut ingress = Connection::h2c(gate.address).await;
    let _anonymous = ingress.send(gate.get("shop", "/")).await;
    let mut shared = wires.accept().await.serve_http2().await;
    shared.message().await;

    let login = ingress.send(gate.get("shop", "/").header("authorization", "Negotiate a")).await;
    let mut private = wires.accept().await.serve_http2().await;
    let (stream, _) = private.message().await;
    private.send(frames::answer(stream, b"ann")).await;
    login.await.ok();
    assert_eq!(private.frame().await.kind, frames::GOAWAY);
}
