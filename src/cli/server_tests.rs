//! What a whole server does when a part of it panics or hangs.

use std::io::{Read, Write, read_to_string};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use clap::Parser;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use super::server::Server;
use crate::control::{self, Source};
use crate::deadlines::Deadline;
use crate::panics::child::{self, eventually};
use crate::panics::{self, EXIT_CODE};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    server: Server,
}

fn server() -> Server {
    Flags::parse_from(["", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--log-format=json"])
        .server
}

fn source(revision: Value, scaling: Value) -> Source {
    let spec = json!({"routes": [{"hosts": ["*"]}], "revisions": [revision], "scaling": scaling});
    let app = json!({
        "apiVersion": "wakegate.dev/v1alpha1", "kind": "App", "metadata": {"name": "a"}, "spec": spec
    });
    fs::write("app.yaml", app.to_string()).unwrap();
    Source::files(vec!["app.yaml".into()]).unwrap()
}

/// Serves an App whose process leaves the files `started` and `ended`. `listening` runs on the
/// control thread, and gets the admin address.
fn serve(listening: impl FnOnce(SocketAddr)) {
    let script = "trap ': >ended; exit' TERM; : >started; sleep 120 & wait";
    let revision = json!({"name": "v1", "process": {"command": ["sh", "-c", script]}});
    let source = source(revision, json!({"minScale": 1}));
    server().serve(Ok(source), None, |_, admin| listening(admin));
}

/// Runs `checks` beside the server, and ends the process when they have passed.
fn check(checks: impl FnOnce() + Send + 'static) {
    thread::spawn(|| {
        checks();
        std::process::exit(0)
    });
}

/// The whole response, which is empty if the connection ended without one.
fn get(address: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    read_to_string(stream).unwrap_or_default()
}

#[test]
fn a_panic_in_a_control_task_is_logged_last_and_ends_the_process_and_its_pods() {
    let exited = child::run(|| {
        serve(|_| {
            spawn_local(async {
                while !Path::new("started").exists() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                tracing::info!("the line before");
                panic!("on purpose");
            });
        });
    });
    assert_eq!(exited.code, Some(EXIT_CODE), "{}", exited.log);
    // After the exit, the pod's watchdog runs this test binary as if it were wakegate.
    let mut own = exited.log.lines().filter(|line| !line.starts_with("error: Unrecognized option"));
    let last: Value = serde_json::from_str(own.next_back().unwrap()).expect(&exited.log);
    let message = last["message"].as_str().unwrap();
    assert!(message.contains(file!()) && message.ends_with("on purpose"), "{message}");
    assert!(last["level"] == "ERROR" && exited.log.contains("the line before"), "{}", exited.log);
    assert!(eventually(|| exited.dir.path().join("ended").exists()));
}

#[test]
fn a_panic_in_a_thread_ends_the_process_although_nothing_reads_the_log() {
    let exited = child::run(|| {
        serve(|_| {
            thread::spawn(|| {
                (0..30_000).for_each(|line| tracing::info!(line, "more than the log can hold"));
                panic!("on purpose");
            });
        });
    });
    assert_eq!(exited.code, Some(EXIT_CODE));
}

#[test]
fn a_blocked_control_thread_fails_the_probes_until_it_goes_on() {
    let exited = child::run(|| {
        serve(|admin| {
            let (unblock, blocked) = std::sync::mpsc::channel();
            spawn_local(async move {
                check(move || {
                    for path in ["/healthz", "/readyz"] {
                        assert!(get(admin, path).starts_with("HTTP/1.1 503"), "{path}");
                    }
                    unblock.send(()).unwrap();
                    assert!(eventually(|| get(admin, "/healthz").starts_with("HTTP/1.1 200")));
                });
                blocked.recv().unwrap();
            });
        });
    });
    assert_eq!(exited.code, Some(0), "{}", exited.log);
    assert!(exited.log.contains("the control loop is stuck"), "{}", exited.log);
}

#[test]
fn a_task_that_misses_its_deadline_fails_the_health_check_until_it_goes_on() {
    let exited = child::run(|| {
        serve(|admin| {
            check(move || {
                let step = Deadline::new("some watch", Duration::ZERO);
                assert!(get(admin, "/healthz").ends_with("some watch is stuck\n"));
                drop(step);
                assert!(eventually(|| get(admin, "/healthz").starts_with("HTTP/1.1 200")));
            });
        });
    });
    assert_eq!(exited.code, Some(0), "{}", exited.log);
}

/// A request warns of its pod's failure while it holds its permit, so this panics at the worst time.
struct PanicOnProxyWarning;

impl<S: Subscriber> tracing_subscriber::Layer<S> for PanicOnProxyWarning {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let event = event.metadata();
        assert!(*event.level() != Level::WARN || !event.target().starts_with("wakegate::proxy"));
    }
}

/// Answers `/good` properly, and any other request with something that is not HTTP.
fn start_pod() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut head = [0; 4096];
            let length = stream.read(&mut head).unwrap_or(0);
            let is_good = head[..length].starts_with(b"GET /good");
            let response =
                if is_good { "HTTP/1.1 204 OK\r\nconnection: close" } else { "nonsense" };
            let _may_be_a_probe = stream.write_all(format!("{response}\r\n\r\n").as_bytes());
        }
    });
    address
}

/// The status of a request for each path in turn on one connection, or `None` if it was reset.
#[tokio::main(flavor = "current_thread")]
async fn get_over_http2(address: SocketAddr, paths: &[&str]) -> Vec<Option<u16>> {
    let stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    let connection = tokio::spawn(connection);
    let mut statuses = Vec::new();
    for path in paths {
        let request = http::Request::get(format!("http://localhost{path}")).body(()).unwrap();
        let response = sender.send_request(request, true).unwrap().0.await;
        statuses.push(response.ok().map(|response| response.status().as_u16()));
    }
    connection.abort();
    statuses
}

#[test]
fn a_panic_in_a_request_ends_only_its_connection_or_stream_and_leaks_nothing() {
    let exited = child::run(|| {
        tracing_subscriber::registry().with(PanicOnProxyWarning).init();
        crate::telemetry::recorder::install().unwrap();
        panics::install(|message| eprintln!("{message}"));
        let revision = json!({"name": "v1", "endpoints": [start_pod()]});
        let source = source(revision, json!({"concurrencyLimit": 1}));
        let checks = |traffic, admin| {
            assert_eq!(get(traffic, "/bad"), "");
            assert_eq!(get_over_http2(traffic, &["/bad", "/good"]), [None, Some(204)]);
            assert!(get(traffic, "/good").starts_with("HTTP/1.1 204"));
            for line in [
                "wakegate_connection_panics_total 2",
                "wakegate_connections 0",
                r#"wakegate_requests_in_flight{namespace="default",app="a",revision="v1"} 0"#,
            ] {
                let is_shown = || get(admin, "/metrics").lines().any(|own| own == line);
                assert!(eventually(is_shown), "{line}");
            }
            assert!(get(admin, "/healthz").starts_with("HTTP/1.1 200"));
        };
        let listening = |traffic, admin| check(move || checks(traffic, admin));
        control::serve(server().options(None), source, listening).unwrap();
    });
    assert_eq!(exited.code, Some(0), "{}", exited.log);
}
