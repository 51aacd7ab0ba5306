//! Accepts connections, as far as there is room for them.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::listener::{Listener, ListenerInfo};
use super::shared::Command;
use super::worker::Worker;
use crate::sync::CounterGuard;

/// Accepting pauses this long when there is no room. New connections wait in the kernel's queue.
const PAUSE: Duration = Duration::from_millis(10);

pub async fn run(
    listener: Listener,
    close: CancellationToken,
    _open: CounterGuard,
    worker: Rc<Worker>,
) {
    let Listener { socket, address, info } = listener;
    let socket = register(socket, address);
    tokio::select! {
        () = accept_all(&socket, &info, &worker) => {}
        () = close.cancelled() => {}
    }
    if let Err(error) = accept_queued(socket, &info, &worker) {
        tracing::error!("lost the last connections to {address} while closing it: {error}");
    }
    // A shutdown has told all connections already.
    if !worker.shared.shutdown.is_cancelled() {
        worker.shared.broadcast(|| Command::DrainListener(info.routes.clone()));
    }
}

#[expect(clippy::panic, reason = "a wakegate with a dead port must exit rather than look healthy")]
fn register(socket: std::net::TcpListener, address: SocketAddr) -> TcpListener {
    TcpListener::from_std(socket)
        .unwrap_or_else(|error| panic!("cannot accept connections on {address}: {error}"))
}

async fn accept_all(socket: &TcpListener, info: &ListenerInfo, worker: &Rc<Worker>) {
    let shared = &worker.shared;
    loop {
        let accepted = match shared.weight() < shared.limits.max_connections {
            true => socket.accept().await,
            false => Err(ErrorKind::QuotaExceeded.into()),
        };
        match accepted {
            Ok((stream, peer)) => {
                worker.dispatch(stream, peer, info);
                if shared.weight() >= shared.limits.shed_threshold() {
                    worker.ask_all_to_shed();
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(_) => {
                worker.ask_all_to_shed();
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

/// Clients in the kernel's queue believe that they are connected, so they are served too.
fn accept_queued(socket: TcpListener, info: &ListenerInfo, worker: &Rc<Worker>) -> io::Result<()> {
    let socket = socket.into_std()?;
    while let Ok((stream, peer)) = socket.accept() {
        stream.set_nonblocking(true)?;
        worker.dispatch(TcpStream::from_std(stream)?, peer, info);
    }
    Ok(())
}
