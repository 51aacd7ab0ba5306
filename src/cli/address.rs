//! Addresses on the command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

pub const DEFAULT_ADMIN: &str = "127.0.0.1:9090";

/// Parses `host:port`. For a host name, it prefers an IPv4 address.
pub fn parse(text: &str) -> Result<SocketAddr, String> {
    let remedy = "write a host and a port, such as 127.0.0.1:8080, or 0.0.0.0:8080 for all \
                  interfaces";
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; {remedy}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| remedy.into())
}

/// Returns the address at which a client on this machine reaches a listener.
pub fn reachable(mut listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => listener.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => listener.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listener
}
