//! What the traffic threads have in common, and the commands that they take.

use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ipnet::IpNet;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::listener::{Listener, ListenerInfo};
use super::tls::Certificates;
use crate::proxy::activity::Mode;
use crate::proxy::config::Config;
use crate::proxy::limits::Limits;
use crate::proxy::request::Routes;
use crate::sync::{Counter, CounterGuard};

pub enum Command {
    /// The thread is to accept connections until the token is cancelled.
    Listen(Listener, CancellationToken, CounterGuard),
    Serve(TcpStream, Accepted),
    /// Connections or descriptors are running out.
    Shed,
    /// The listener that has these routes has closed, and its connections are to follow.
    DrainListener(Arc<Routes>),
    SetMode(Mode),
    Ping(oneshot::Sender<()>),
    Stop,
}

pub struct Accepted {
    pub peer: IpAddr,
    pub listener: ListenerInfo,
    /// A connection counts as its thread's from the accept on, even while it is in the inbox.
    pub counted: CounterGuard,
}

pub type Inbox = mpsc::UnboundedReceiver<Command>;

pub struct ThreadHandle {
    inbox: mpsc::UnboundedSender<Command>,
    pub connections: Counter,
}

impl ThreadHandle {
    pub fn send(&self, command: Command) {
        // This fails only once the thread has stopped, and then no command matters.
        _ = self.inbox.send(command);
    }
}

pub struct Shared {
    pub threads: Vec<ThreadHandle>,
    pub listeners: Counter,
    /// Cancelling this closes every listener.
    pub shutdown: CancellationToken,
    pub certificates: Arc<Certificates>,
    pub tls: TlsAcceptor,
    pub limits: Arc<Limits>,
    pub trusted_proxies: Vec<IpNet>,
    pub unrouted: Arc<AtomicU64>,
}

impl Shared {
    pub fn new(config: Config) -> Result<(Arc<Self>, Vec<Inbox>), rustls::Error> {
        let (threads, inboxes) = (0..config.threads.get())
            .map(|_| mpsc::unbounded_channel())
            .map(|(inbox, other)| (ThreadHandle { inbox, connections: Counter::default() }, other))
            .unzip();
        let certificates = Arc::new(Certificates::default());
        let shared = Self {
            threads,
            listeners: Counter::default(),
            shutdown: CancellationToken::new(),
            tls: certificates.clone().acceptor()?,
            certificates,
            limits: Arc::new(Limits::new(&config)),
            trusted_proxies: config.trusted_proxies,
            unrouted: Arc::default(),
        };
        Ok((Arc::new(shared), inboxes))
    }

    pub fn connections(&self) -> usize {
        self.threads.iter().map(|thread| thread.connections.get()).sum()
    }

    /// Returns what the connections count for against their limit.
    pub fn weight(&self) -> usize {
        self.connections() + self.limits.extra_weight.wanted()
    }

    /// Starts accepting, and returns the token that closes this one listener.
    pub fn listen(&self, listener: Listener) -> CancellationToken {
        let close = self.shutdown.child_token();
        self.threads[0].send(Command::Listen(listener, close.clone(), self.listeners.add()));
        close
    }

    pub fn broadcast(&self, command: impl Fn() -> Command) {
        self.threads.iter().for_each(|thread| thread.send(command()));
    }
}
