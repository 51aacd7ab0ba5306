//! Binds the listening sockets.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use socket2::{Domain, SockRef, Socket, Type};

use crate::proxy::config::StartError;
use crate::proxy::request::Routes;
use crate::upstream::set_socket_options;

pub struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
    pub info: ListenerInfo,
}

/// What a connection inherits from its listener.
#[derive(Clone)]
pub struct ListenerInfo {
    pub tls: bool,
    pub routes: Arc<Routes>,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        flag: &'static str,
        tls: bool,
        routes: Arc<Routes>,
    ) -> Result<Self, StartError> {
        let socket = bind(address, flag)?;
        let address = socket.local_addr().map_err(|source| bind_error(address, flag, source))?;
        Ok(Self { socket, address, info: ListenerInfo { tls, routes } })
    }
}

/// Opens a non-blocking listener. `flag` is the option that an error tells the user to change.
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
