//! The channel between replicas, and the election that says who calls whom.
//!
//! The leader calls every member, over mutual TLS. What they say is up to [`crate::shares`].

mod channel;
mod election;
mod peer_group;
mod sessions;
#[cfg(test)]
mod tests;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use tokio::net::TcpListener;
use tokio::task::spawn_local;

pub use peer_group::{LeaderState, OnPeerEvent, PeerEvent, PeerGroup, PeerHandle};
pub use tls::CertificateError;

use crate::shares::{HEARTBEAT, Replica};
use election::Election;
use tls::Credentials;

#[derive(Clone, Debug)]
pub struct Config {
    /// Every replica has the same port.
    pub listen: SocketAddr,
    /// The folder with `tls.crt`, `tls.key` and `ca.crt`.
    pub certificates: PathBuf,
    pub pod: String,
    pub namespace: String,
    /// Matches the pods of all replicas, and no other.
    pub selector: String,
    pub lease: String,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("cannot listen for other replicas: {0}")]
    Listen(#[from] io::Error),
}

/// Takes part in the team of replicas from now on, on this thread.
pub fn join(config: &Config, listener: std::net::TcpListener) -> Result<PeerGroup, JoinError> {
    let credentials = Rc::new(Credentials::load(&config.certificates)?);
    let listener = TcpListener::from_std(listener)?;
    let peer_group = PeerGroup::new(Replica::new(config.pod.as_str().into()));
    let port = listener.local_addr()?.port();
    spawn_local(sessions::answer(peer_group.clone(), credentials.clone(), listener));
    spawn_local(Election::new(config, peer_group.clone(), credentials, port).run());
    spawn_local(heartbeat(peer_group.clone()));
    Ok(peer_group)
}

async fn heartbeat(peer_group: PeerGroup) {
    loop {
        peer_group.with(|replica| replica.tick(Instant::now()));
        tokio::time::sleep(HEARTBEAT).await;
    }
}
