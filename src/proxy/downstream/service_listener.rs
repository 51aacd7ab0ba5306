//! A listener that belongs to one App, opened and closed while the proxy runs.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::Notify;

use super::listener::Listener;
use super::workers::{Command, Shared};
use crate::proxy::{Destination, Proxy, StartError};
use crate::route::Table;
use crate::upstream::Descriptor;

/// What a door shares with its listener and its connections.
#[derive(Default)]
pub(crate) struct Private {
    pub routes: ArcSwap<Table<Arc<Destination>>>,
    pub closed: Notify,
}

/// Dropping it closes the listener, and each of its connections once its requests have ended.
pub struct ServiceListener {
    private: Arc<Private>,
    port: u16,
    _descriptor: Descriptor,
}

impl Proxy {
    /// Listens on `port` of the traffic address, for `routes` and no others.
    pub fn open(
        &self,
        port: u16,
        routes: Table<Arc<Destination>>,
    ) -> Result<ServiceListener, StartError> {
        let address = SocketAddr::new(self.address.ip(), port);
        let mut listener = Listener::bind(address, "--service-ports", false)?;
        let private = Arc::new(Private::default());
        private.routes.store(Arc::new(routes));
        listener.entrance.private = Some(private.clone());
        self.shared.listen(listener);
        let _descriptor = self.shared.descriptors.take();
        Ok(ServiceListener { private, port, _descriptor })
    }
}

impl ServiceListener {
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Requests that have been routed keep their destination.
    pub fn set_routes(&self, routes: Table<Arc<Destination>>) {
        self.private.routes.store(Arc::new(routes));
    }
}

impl Drop for ServiceListener {
    fn drop(&mut self) {
        self.private.closed.notify_one();
    }
}

impl Private {
    /// To be called once its listener has handed on its last connection.
    pub fn dismiss_clients(self: &Arc<Self>, shared: &Shared) {
        shared.tell_all(|| Command::Dismiss(self.clone()));
    }
}
