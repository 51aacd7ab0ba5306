//! How the rest of the program starts, configures and stops the proxy.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::sign::CertifiedKey;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::activity::Mode;
use super::config::{Config, StartError};
use super::downstream::{Command, Listener, Shared, spawn_thread};
use super::request::{Destination, Routes};
use crate::route::{Hosts, Table};
use crate::sync::{CounterGuard, lock};

/// The running data plane. Its threads end when it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    routes: Arc<Routes>,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    /// These accept nothing until there are routes, so that early clients do not get a 404.
    pending_listeners: Mutex<Vec<Listener>>,
}

impl Proxy {
    pub fn start(config: Config) -> Result<Self, StartError> {
        let routes = Arc::new(Routes::default());
        let bind = |address, flag, tls| Listener::bind(address, flag, tls, routes.clone());
        let plain = bind(config.listen, "--listen", false)?;
        let tls = config.listen_tls.map(|at| bind(at, "--listen-tls", true)).transpose()?;
        let (address, tls_address) = (plain.address, tls.as_ref().map(|tls| tls.address));

        let (shared, inboxes) = Shared::new(config)?;
        let pending_listeners = Mutex::new([plain].into_iter().chain(tls).collect());
        let proxy = Self { shared, routes, address, tls_address, pending_listeners };
        for (index, inbox) in inboxes.into_iter().enumerate() {
            spawn_thread(index, proxy.shared.clone(), inbox).map_err(StartError::Thread)?;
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

    /// The first call makes the listeners accept. A request that is routed keeps its destination.
    pub fn set_routes(&self, routes: Table<Arc<Destination>>) {
        self.routes.store(Arc::new(routes));
        for listener in lock(&self.pending_listeners).drain(..) {
            self.shared.listen(listener);
        }
    }

    pub fn set_certificates(&self, certificates: Hosts<Arc<CertifiedKey>>) {
        self.shared.certificates.set(certificates);
    }

    /// Listens on `port` of the traffic address, for `routes` and no others.
    pub fn open(
        &self,
        port: u16,
        routes: Table<Arc<Destination>>,
    ) -> Result<ServiceListener, StartError> {
        let address = SocketAddr::new(self.address.ip(), port);
        let routes = Arc::new(Routes::from_pointee(routes));
        let listener = Listener::bind(address, "--service-ports", false, routes.clone())?;
        let _close = self.shared.listen(listener).drop_guard();
        Ok(ServiceListener {
            routes,
            port,
            _close,
            _descriptor: self.shared.limits.descriptors.take(),
        })
    }

    /// From now on each response asks its client to use a new connection for the next request.
    pub fn ask_to_reconnect(&self) {
        self.shared.broadcast(|| Command::SetMode(Mode::Reconnecting));
    }

    /// Closes the listeners, and each connection once its requests have ended.
    pub fn stop_accepting(&self) {
        self.shared.broadcast(|| Command::SetMode(Mode::Closing));
        self.shared.shutdown.cancel();
    }

    /// Waits until the listeners and every client connection have closed.
    pub async fn emptied(&self) {
        while self.shared.listeners.get() > 0 || self.shared.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.broadcast(|| Command::Stop);
    }
}

/// The listener behind one App's Service. Dropping it closes the listener, and each of its
/// connections once its requests have ended.
pub struct ServiceListener {
    routes: Arc<Routes>,
    port: u16,
    _close: DropGuard,
    _descriptor: CounterGuard,
}

impl ServiceListener {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn set_routes(&self, routes: Table<Arc<Destination>>) {
        self.routes.store(Arc::new(routes));
    }
}

/// A read-only view of the data plane, for any thread.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

pub struct Stats {
    pub connections: usize,
    pub held_bytes: u64,
    /// This counts the requests that reached no App, because they had no route or were malformed.
    pub unrouted: u64,
}

impl Handle {
    /// Makes a round trip through every traffic thread, and so never ends while one is stuck or
    /// dead.
    pub async fn responsive(&self) {
        for thread in &self.0.threads {
            let (sender, receiver) = oneshot::channel();
            thread.send(Command::Ping(sender));
            if receiver.await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            connections: self.0.connections(),
            held_bytes: self.0.limits.held_bytes.used(),
            unrouted: self.0.unrouted.load(Relaxed),
        }
    }
}
