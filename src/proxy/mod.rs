//! Listeners, and a request's way from its client to a pod and back.
//!
//! Each traffic thread runs a runtime of its own, with its own client connections and its own
//! connections to pods. `request` is the place to start reading.

mod budget;
mod downstream;
mod hold;
mod lazy_timer;
mod request;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipnet::IpNet;
use rustls::sign::CertifiedKey;
use tokio::sync::oneshot;

pub use downstream::listener::bind;
pub use downstream::service_listener::ServiceListener;
pub use downstream::tls::certified_key;
pub use request::alternatives::Alternatives;
pub use request::destination::{Destination, Target};
#[cfg(fuzzing)]
pub use request::head::rules::assert_head_rules;

use crate::route::{Hosts, Table};
use crate::sync::lock;
use downstream::listener::Listener;
use downstream::workers::{Command, Mode, Shared};

pub struct Config {
    pub listen: SocketAddr,
    pub listen_tls: Option<SocketAddr>,
    pub threads: NonZeroUsize,
    pub trusted_proxies: Vec<IpNet>,
    pub hold_memory: u64,
    /// Never more than the limit on open files leaves room for.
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

/// The running data plane. Its threads end when it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    /// Early clients wait in the kernel's queue until there are routes, rather than get a 404.
    unopened: Mutex<Vec<Listener>>,
}

impl Proxy {
    pub fn start(config: Config) -> Result<Self, StartError> {
        let plain = Listener::bind(config.listen, "--listen", false)?;
        let tls =
            config.listen_tls.map(|at| Listener::bind(at, "--listen-tls", true)).transpose()?;
        let (address, tls_address) = (plain.address, tls.as_ref().map(|tls| tls.address));

        let (shared, inboxes) = Shared::new(&config)?;
        let unopened = Mutex::new([Some(plain), tls].into_iter().flatten().collect());
        let proxy = Self { shared, address, tls_address, unopened };
        for (index, inbox) in inboxes.into_iter().enumerate() {
            downstream::worker::spawn(index, proxy.shared.clone(), inbox)
                .map_err(StartError::Thread)?;
        }
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.tls_address
    }

    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// The first call starts the accepting. Requests that have been routed keep their destination.
    pub fn set_routes(&self, routes: Table<Arc<Destination>>) {
        self.shared.routes.store(Arc::new(routes));
        for listener in lock(&self.unopened).drain(..) {
            self.shared.listen(listener);
        }
    }

    pub fn set_certificates(&self, certificates: Hosts<Arc<CertifiedKey>>) {
        self.shared.certificates.set(certificates);
    }

    /// From now on each answer asks its client to use a new connection for the next request.
    pub fn ask_to_reconnect(&self) {
        self.shared.enter(Mode::Reconnecting);
    }

    /// Closes the listeners, and each connection once it has nothing more to say.
    pub fn stop_accepting(&self) {
        self.shared.enter(Mode::Closing);
    }

    /// Waits until the listeners and every client connection have closed.
    pub async fn emptied(&self) {
        while self.shared.listeners.load(Relaxed) > 0 || self.shared.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.tell_all(|| Command::Stop);
    }
}

/// A read-only view of the data plane, for any thread.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

pub struct Stats {
    pub connections: usize,
    pub held_bytes: u64,
    /// Requests that were answered before they reached an App: no route, or malformed.
    pub unrouted: u64,
}

impl Handle {
    /// Makes a round trip through every traffic thread, and so never ends while one is stuck or dead.
    pub async fn responsive(&self) {
        for thread in &self.0.threads {
            let (pong, answer) = oneshot::channel();
            thread.send(Command::Ping(pong));
            if answer.await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            connections: self.0.connections(),
            held_bytes: self.0.held_bytes.used(),
            unrouted: self.0.unrouted.load(Relaxed),
        }
    }
}
