//! The admin port's thread and its connections.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::AllowedHosts;
use super::pages::{Pages, is_probe};
use crate::panics::OnPanic;
use crate::proxy::Handle;
use crate::status::StatusRegistry;

/// Past this the oldest connection is closed, so that idle ones cannot lock out a probe.
const MAX_CONNECTIONS: usize = 64;
/// For a request's head, and between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection takes requests for this long, and then has as long again to read its last answer.
const LIFETIME: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Left to itself, the kernel buffers megabytes for each client that does not read.
const SEND_BUFFER_BYTES: usize = 128 << 10;

struct Connection {
    task: JoinHandle<()>,
    /// Set while a probe waits for its answer, which a flood of connections must not cut off.
    probing: Arc<AtomicBool>,
}

/// Serves `listener`, which must be non-blocking, until the process ends.
pub fn spawn(
    listener: std::net::TcpListener,
    hosts: AllowedHosts,
    statuses: Arc<StatusRegistry>,
    proxy: Handle,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()?;
    // Accepted sockets inherit this.
    SockRef::from(&listener).set_send_buffer_size(SEND_BUFFER_BYTES)?;
    let listener = {
        let _entered = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = async { accept(listener, Arc::new(Pages::start(hosts, statuses, proxy))).await };
    let serve = move || runtime.block_on(serve);
    std::thread::Builder::new().name("admin".into()).spawn(serve).map(drop)
}

async fn accept(listener: TcpListener, pages: Arc<Pages>) {
    let mut open: VecDeque<Connection> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of descriptors, which trying again at once would not mend.
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let oldest = open.iter().position(|connection| !connection.probing.load(Relaxed));
            open.remove(oldest.unwrap_or(0)).inspect(|connection| connection.task.abort());
        }
        let probing = Arc::<AtomicBool>::default();
        let serving = serve_connection(stream, pages.clone(), probing.clone());
        open.push_back(Connection {
            task: tokio::spawn(OnPanic::Contain.within(serving)),
            probing,
        });
        // A burst must not push out a connection before its request has been read.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, pages: Arc<Pages>, probing: Arc<AtomicBool>) {
    let Ok(own_end) = stream.local_addr() else { return };
    let service = service_fn(|request: http::Request<_>| {
        let (pages, probing, (head, _)) = (&pages, &probing, request.into_parts());
        async move {
            probing.store(is_probe(&head), Relaxed);
            let page = pages.respond(&head, own_end.ip()).await;
            probing.store(false, Relaxed);
            Ok::<_, Infallible>(page)
        }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(stream), service)
    );
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _closed_either_way = timeout(LIFETIME, connection).await;
    }
}
