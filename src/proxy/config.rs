//! The options that the proxy starts with, and the ways in which a start can fail.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use ipnet::IpNet;

pub struct Config {
    pub listen: SocketAddr,
    pub listen_tls: Option<SocketAddr>,
    pub threads: NonZeroUsize,
    pub trusted_proxies: Vec<IpNet>,
    pub hold_memory: u64,
    /// This is lowered to what the limit on open files leaves room for.
    pub max_connections: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {}; {remedy} with {flag}", .source.kind())]
    Bind { address: SocketAddr, flag: &'static str, remedy: &'static str, source: io::Error },
    #[error("cannot start a traffic thread: {0}; ask for fewer with --threads")]
    Thread(io::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}
