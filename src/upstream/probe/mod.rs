//! Asks a pod whether it is ready, in the ways that the kubelet does.
//!
//! Every probe opens a connection of its own, and only ever to the IP that it is given.

mod client;
pub mod grpc;
mod http_get;
#[cfg(test)]
mod tests;
mod unverified;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use self::client::ProbeError;
pub use self::http_get::HttpGet;
use crate::app::{Port, Protocol, Revision};

/// This is for probes that wakegate makes up itself. A pod's own probe brings its timeout.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub port: u16,
    /// This covers the whole check, redirects included.
    pub timeout: Duration,
    pub check: Check,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// The port accepts a connection.
    Tcp,
    Http(HttpGet),
    /// `grpc.health.v1.Health/Check` answers SERVING. An empty name asks about the whole server.
    Grpc {
        service: String,
    },
}

impl Probe {
    /// Returns what a revision's manifest asks for: its readiness path, else a TCP connect.
    pub fn of(revision: &Revision, port: Port) -> Self {
        let check = revision.readiness.as_ref().map_or(Check::Tcp, |readiness| {
            Check::Http(HttpGet {
                path: readiness.path.clone(),
                headers: Vec::new(),
                https: revision.tls.is_some(),
                h2c: port.protocol == Protocol::H2c,
            })
        });
        Self { port: port.number, timeout: TIMEOUT, check }
    }

    pub async fn check(&self, ip: IpAddr) -> Result<(), ProbeError> {
        let address = SocketAddr::new(ip, self.port);
        let check = async {
            match &self.check {
                Check::Tcp => client::connect(address).await.map(drop),
                // These are boxed, so that the many waits on a TCP probe stay small.
                Check::Http(get) => Box::pin(get.check(address)).await,
                Check::Grpc { service } => Box::pin(grpc::check(address, service)).await,
            }
        };
        let late = Err(ProbeError::TimedOut(self.timeout));
        tokio::time::timeout(self.timeout, check).await.unwrap_or(late)
    }
}
