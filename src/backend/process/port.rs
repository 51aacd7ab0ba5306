//! Ports for processes.
//!
//! A port must stay free from when it is chosen until the program binds it, which may be minutes.
//! So it comes from below the range that the kernel hands out by itself, and wakegate reserves it
//! against itself and every other wakegate by binding the UDP port above it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, Socket, Type};

const FIRST: u16 = 20_000;
/// Only even ports are given out, so the last is just below Kubernetes' node ports.
const COUNT: u16 = 5000;

pub struct ReservedPort {
    pub number: u16,
    _reservation: Option<UdpSocket>,
}

impl ReservedPort {
    pub fn any() -> io::Result<Self> {
        let offset = fastrand::u16(..COUNT);
        for number in (0..COUNT).map(|step| FIRST + (offset + step) % COUNT * 2) {
            match Self::of(number) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                result => return result,
            }
        }
        Err(io::Error::other(format!("no port from {FIRST} to {} is free", FIRST + COUNT * 2)))
    }

    /// Returns `None` if the port is in use, since that listener would be mistaken for the program.
    pub fn fixed(number: u16) -> Option<Self> {
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            // Unlike `try_bind`, this lets a program return while its old connections linger.
            if TcpListener::bind((ip, number)).is_err_and(|e| e.kind() == io::ErrorKind::AddrInUse)
            {
                return None;
            }
        }
        Some(Self { number, _reservation: None })
    }

    fn of(number: u16) -> io::Result<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number + 1))?;
        try_bind(Ipv4Addr::UNSPECIFIED.into(), number)?;
        match try_bind(Ipv6Addr::UNSPECIFIED.into(), number) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            // Any other error means that the machine has no IPv6.
            _ => Ok(Self { number, _reservation: Some(reservation) }),
        }
    }
}

/// Binds without `SO_REUSEADDR`, as the strictest program would, and never listens.
fn try_bind(ip: IpAddr, port: u16) -> io::Result<()> {
    let address = SocketAddr::new(ip, port);
    Socket::new(Domain::for_address(address), Type::STREAM, None)?.bind(&address.into())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_port_that_nothing_listens_on_yet_is_not_given_out_again() {
        let ports: Vec<ReservedPort> = (0..200).map(|_| ReservedPort::any().unwrap()).collect();
        assert_eq!(ports.iter().map(|port| port.number).collect::<HashSet<_>>().len(), 200);
    }

    #[test]
    fn a_port_in_use_is_passed_over() {
        let port = ReservedPort::any().unwrap();
        let number = port.number;
        let _listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, number)).unwrap();
        drop(port);
        assert!(
            ReservedPort::of(number).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        );
    }
}
