//! Asking a pod whether it is ready, in the ways that the kubelet does.
//!
//! Every probe opens a connection of its own, and only ever to the IP that it is given.

mod client;
pub mod grpc;
mod http_get;
#[cfg(test)]
mod tests;
mod unverified;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::StatusCode;

pub use self::http_get::HttpGet;
use crate::app::{Port, Protocol, Revision};

/// For probes that wakegate makes up itself. A pod's own probe brings its timeout.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub port: u16,
    /// For the whole check, redirects included.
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

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("cannot connect to {0}: {1}")]
    Connect(SocketAddr, #[source] io::Error),
    #[error("the probe had no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the probe's TLS handshake failed: {0}")]
    Tls(#[source] io::Error),
    #[error("the probe broke off: {0}")]
    Broken(#[from] hyper::Error),
    #[error("the probe's path or headers are not valid HTTP: {0}")]
    Invalid(#[from] http::Error),
    #[error("the probe was answered with {0}")]
    Status(StatusCode),
    #[error("the probe was redirected too many times")]
    Redirects,
    #[error("the gRPC health check did not answer SERVING")]
    NotServing,
}

impl ProbeError {
    /// Whether the pod itself said that it is not ready, rather than failing to say anything.
    pub fn is_response(&self) -> bool {
        matches!(self, Self::Status(_) | Self::NotServing)
    }
}

impl Probe {
    /// What a revision's manifest asks for: its readiness path, else a TCP connect.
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
                // Boxed, so that the many waits on a TCP probe stay small.
                Check::Http(get) => Box::pin(get.check(address)).await,
                Check::Grpc { service } => Box::pin(grpc::check(address, service)).await,
            }
        };
        let late = Err(ProbeError::TimedOut(self.timeout));
        tokio::time::timeout(self.timeout, check).await.unwrap_or(late)
    }
}
