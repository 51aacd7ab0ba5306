//! Where a connection to a pod goes, how it is opened, and how a request on it can fail.

use std::io;
use std::net::SocketAddr;

use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::{BodyError, Stream, Trust, set_socket_options};
use crate::app::Protocol;

/// Where a request goes. Connections are shared only between requests with equal keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    /// This tells apart pods that have had the same address.
    pub pod: u64,
    pub socket: SocketAddr,
    pub protocol: Protocol,
    pub trust: Option<Trust>,
    /// If this is set, only that client may use the connections.
    pub owner: Option<usize>,
}

/// Why a request got no response. What matters for a retry is whether it may have been processed.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// It was not processed, and the pod is at fault.
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    /// It was not processed, because this host is out of descriptors or ports.
    #[error("cannot open a connection: {0}")]
    Exhausted(io::Error),
    /// It was not processed, because it was never written or the pod refused it.
    #[error("the request was not taken: {0}")]
    NotTaken(BodyError),
    /// It was not processed, and a retry would not help.
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    /// It may have been processed: a reused connection closed before any response.
    #[error("a reused connection closed: {0}")]
    Stale(BodyError),
    /// It may have been processed.
    #[error("{0}")]
    Broken(BodyError),
}

pub(super) async fn dial(key: &PoolKey) -> Result<Stream, SendError> {
    let tcp = TcpStream::connect(key.socket).await.map_err(classify)?;
    set_socket_options(SockRef::from(&tcp)).map_err(classify)?;
    let Some(trust) = &key.trust else { return Ok(Either::Left(tcp)) };
    match Box::pin(trust.connect(key.protocol, tcp)).await {
        Ok(tls) => Ok(Either::Right(Box::new(tls))),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(SendError::Tls(error)),
        Err(error) => Err(classify(error)),
    }
}

fn classify(error: io::Error) -> SendError {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL) => {
            SendError::Exhausted(error)
        }
        _ => SendError::Unreachable(error),
    }
}
