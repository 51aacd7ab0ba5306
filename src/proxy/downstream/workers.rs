//! What the traffic threads have in common, and how they are spoken to.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use arc_swap::ArcSwap;
use ipnet::IpNet;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsAcceptor;

use super::listener::Listener;
use super::service_listener::Private;
use super::tls::Certificates;
use crate::proxy::budget::Budget;
use crate::proxy::{Config, Destination};
use crate::route::Table;
use crate::upstream::Descriptors;

/// At about 16 KiB for each idle connection, 1.6 GB.
const DEFAULT_MAX_CONNECTIONS: usize = 100_000;
/// A small `--hold-memory` must not cut off streams that merely pause.
const MIN_BACKPRESSURED_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Serving,
    Reconnecting,
    Closing,
}

pub(crate) enum Command {
    Listen(Listener),
    Serve(TcpStream, Peer),
    /// Connections or descriptors are running out.
    Shed,
    /// This listener has closed, and its connections are to follow.
    Dismiss(Arc<Private>),
    Enter(Mode),
    Ping(oneshot::Sender<()>),
    Stop,
}

/// The far end of a connection, and the listener that it came to.
pub(crate) struct Peer {
    pub ip: IpAddr,
    pub entrance: ListenerInfo,
}

#[derive(Clone)]
pub(crate) struct ListenerInfo {
    pub tls: bool,
    /// Set where the listener belongs to one App.
    pub private: Option<Arc<Private>>,
}

impl Peer {
    pub fn new(address: SocketAddr, entrance: &ListenerInfo) -> Self {
        Self { ip: address.ip().to_canonical(), entrance: entrance.clone() }
    }
}

pub(crate) type Inbox = mpsc::UnboundedReceiver<Command>;

pub(crate) struct Thread {
    inbox: mpsc::UnboundedSender<Command>,
    /// Counted from the accept, so that connections still in the inbox are included.
    pub connections: AtomicUsize,
}

impl Thread {
    pub fn send(&self, command: Command) {
        // A thread that has stopped has nothing left to be told.
        _ = self.inbox.send(command);
    }
}

pub(crate) struct Shared {
    pub threads: Vec<Thread>,
    pub listeners: AtomicUsize,
    pub routes: ArcSwap<Table<Arc<Destination>>>,
    pub certificates: Arc<Certificates>,
    pub tls: TlsAcceptor,
    pub trusted_proxies: Vec<IpNet>,
    pub max_connections: usize,
    pub descriptors: Arc<Descriptors>,
    pub app_connections: Arc<Budget>,
    pub held_requests: Arc<Budget>,
    pub held_bytes: Arc<Budget>,
    /// The windows of HTTP/2 streams whose receivers have stopped reading.
    pub backpressured_bytes: Arc<Budget>,
    pub unrouted: AtomicU64,
}

/// A third of the descriptors is kept for connections to pods, whatever is asked for.
fn connection_limit(asked: Option<usize>, descriptors: u64) -> usize {
    let room = usize::try_from(descriptors / 3 * 2).unwrap_or(usize::MAX).max(1);
    if asked.is_some_and(|asked| asked > room) {
        tracing::warn!(
            "taking at most {room} connections: --max-connections needs a limit on open files \
             above {descriptors}"
        );
    }
    asked.unwrap_or(DEFAULT_MAX_CONNECTIONS).clamp(1, room)
}

impl Shared {
    pub fn new(config: &Config) -> Result<(Arc<Self>, Vec<Inbox>), rustls::Error> {
        let (threads, inboxes) = (0..config.threads.get())
            .map(|_| mpsc::unbounded_channel())
            .map(|(inbox, receiver)| (Thread { inbox, connections: AtomicUsize::new(0) }, receiver))
            .unzip();
        let descriptors = Descriptors::new(config.threads.get());
        let max_connections = connection_limit(config.max_connections, descriptors.limit());
        let certificates = Arc::new(Certificates::default());
        let shared = Self {
            threads,
            listeners: AtomicUsize::new(0),
            routes: ArcSwap::default(),
            tls: certificates.clone().acceptor()?,
            certificates,
            trusted_proxies: config.trusted_proxies.clone(),
            max_connections,
            descriptors,
            app_connections: Budget::new((max_connections - max_connections / 16) as u64),
            // Sleeping Apps must leave connections for those that are awake.
            held_requests: Budget::new((max_connections - max_connections / 8) as u64),
            held_bytes: Budget::new(config.hold_memory),
            backpressured_bytes: Budget::new(config.hold_memory.max(MIN_BACKPRESSURED_BYTES)),
            unrouted: AtomicU64::new(0),
        };
        Ok((Arc::new(shared), inboxes))
    }

    pub fn connections(&self) -> usize {
        self.threads.iter().map(|thread| thread.connections.load(Relaxed)).sum()
    }

    /// Whether unused connections should make room, before any App has to be refused.
    pub fn is_crowded(&self) -> bool {
        self.connections() >= self.max_connections - self.max_connections / 8
    }

    pub fn listen(&self, listener: Listener) {
        self.listeners.fetch_add(1, Relaxed);
        self.threads[0].send(Command::Listen(listener));
    }

    pub fn enter(&self, mode: Mode) {
        self.tell_all(|| Command::Enter(mode));
    }

    pub fn tell_all(&self, command: impl Fn() -> Command) {
        self.threads.iter().for_each(|thread| thread.send(command()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_never_get_the_descriptors_that_pods_need() {
        let limits = |asked| [3000, u64::MAX].map(|files| connection_limit(asked, files));
        assert_eq!(limits(None), [2000, DEFAULT_MAX_CONNECTIONS]);
        assert_eq!(limits(Some(200_000)), [2000, 200_000]);
        assert_eq!(limits(Some(16)), [16, 16]);
    }
}
