//! Accepting connections, as far as there is room for them.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::OptionFuture;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpStream;

use super::worker::Worker;
use super::workers::{ListenerInfo, Mode, Peer};
use crate::proxy::StartError;
use crate::upstream::set_socket_options;

/// The wait for room when there is none. New connections stay in the kernel's queue meanwhile.
const PAUSE: Duration = Duration::from_millis(10);

/// A non-blocking listener. `flag` is the option that an error tells the user to change.
pub fn bind(address: SocketAddr, flag: &'static str) -> Result<TcpListener, StartError> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit these.
        set_socket_options(SockRef::from(&socket))?;
        socket.bind(&address.into())?;
        // The kernel lowers this to its own maximum.
        socket.listen(i32::MAX)?;
        Ok(socket.into())
    };
    listen().map_err(|source| bind_error(address, flag, source))
}

fn bind_error(address: SocketAddr, flag: &'static str, source: io::Error) -> StartError {
    let remedy = match source.kind() {
        ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "choose an address of this machine",
    };
    StartError::Bind { address, flag, remedy, source }
}

pub(crate) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    pub entrance: ListenerInfo,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &'static str, tls: bool) -> Result<Self, StartError> {
        let socket = bind(address, flag)?;
        let address = socket.local_addr().map_err(|source| bind_error(address, flag, source))?;
        Ok(Self { socket, address, entrance: ListenerInfo { tls, private: None } })
    }

    pub async fn run(self, worker: Rc<Worker>) {
        let address = self.address;
        if let Err(error) = self.serve(&worker).await {
            tracing::error!("lost the last connections to {address} while closing it: {error}");
        }
        worker.shared.listeners.fetch_sub(1, Relaxed);
    }

    async fn serve(self, worker: &Rc<Worker>) -> io::Result<()> {
        let socket = register(self.socket, self.address);
        let private = self.entrance.private.as_ref();
        let closed = OptionFuture::from(private.map(|private| private.closed.notified()));
        let mut dismissed = None;
        tokio::select! {
            () = accept_all(&socket, &self.entrance, worker) => {}
            Some(()) = closed => dismissed = private,
            () = worker.reaches(Mode::Closing) => {}
        }
        // Clients in the kernel's queue believe that they are connected.
        let socket = socket.into_std()?;
        while let Ok((stream, peer)) = socket.accept() {
            stream.set_nonblocking(true)?;
            worker.dispatch(TcpStream::from_std(stream)?, Peer::new(peer, &self.entrance));
        }
        dismissed.inspect(|private| private.dismiss_clients(&worker.shared));
        Ok(())
    }
}

#[expect(clippy::panic, reason = "a wakegate with a dead port must exit rather than look healthy")]
fn register(socket: TcpListener, address: SocketAddr) -> tokio::net::TcpListener {
    tokio::net::TcpListener::from_std(socket)
        .unwrap_or_else(|error| panic!("cannot accept connections on {address}: {error}"))
}

async fn accept_all(
    socket: &tokio::net::TcpListener,
    entrance: &ListenerInfo,
    worker: &Rc<Worker>,
) {
    let shared = &worker.shared;
    loop {
        let accepted = match shared.connections() < shared.max_connections {
            true => socket.accept().await,
            false => Err(ErrorKind::QuotaExceeded.into()),
        };
        match accepted {
            Ok((stream, peer)) => {
                worker.dispatch(stream, Peer::new(peer, entrance));
                if shared.is_crowded() {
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
