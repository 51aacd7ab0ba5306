//! The client connections of one traffic thread: it takes them on, drains them and sheds them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::connection;
use super::listener::ListenerInfo;
use super::shared::{Accepted, Command, Shared};
use crate::proxy::activity::Mode;
use crate::proxy::connection_weight::ConnectionKind;
use crate::proxy::memory;
use crate::proxy::request::{ConnectionContext, Routes, WorkerContext};
use crate::sync::Counter;
use crate::telemetry::ClientInfo;

/// An idle connection to a pod is closed after one to two of these intervals.
const POOL_IDLE: Duration = Duration::from_secs(5);
/// A connection that has had no request for this long may be shed.
const SHED_AFTER: Duration = Duration::from_secs(1);
/// Shedding looks at every connection, so it is not done more often than this.
const SHED_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that has waited this long for room counts as idle, so that it can be shed itself.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Worker {
    pub shared: Arc<Shared>,
    index: usize,
    context: Rc<WorkerContext>,
    last_shed: Cell<Option<Instant>>,
    mode: Cell<Mode>,
    connections: RefCell<Slab<Rc<ConnectionContext>>>,
}

/// Takes a connection off its worker's list when its task ends, even by a panic.
struct Registration(Rc<Worker>, usize);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.connections.borrow_mut().remove(self.1);
    }
}

impl Worker {
    pub fn new(index: usize, shared: Arc<Shared>) -> Rc<Self> {
        memory::init_thread(&shared.limits.memory, shared.threads.len());
        let context = WorkerContext::new(shared.limits.clone(), shared.unrouted.clone());
        let (last_shed, connections) = Default::default();
        Rc::new(Self { shared, index, context, last_shed, mode: Mode::Serving.into(), connections })
    }

    /// Hands a new connection to the thread that has the fewest.
    pub fn dispatch(self: &Rc<Self>, stream: TcpStream, peer: SocketAddr, listener: &ListenerInfo) {
        let accepted = |connections: &Counter| Accepted {
            peer: peer.ip().to_canonical(),
            listener: listener.clone(),
            counted: connections.add(),
        };
        let own = &self.shared.threads[self.index].connections;
        match self.shared.threads.iter().min_by_key(|thread| thread.connections.get()) {
            Some(thread) if thread.connections.get() < own.get() => {
                if let Ok(stream) = stream.into_std() {
                    thread.send(Command::Serve(stream, accepted(&thread.connections)));
                }
            }
            _ => self.serve(stream, accepted(own)),
        }
    }

    pub fn serve(self: &Rc<Self>, stream: TcpStream, accepted: Accepted) {
        let Accepted { peer, listener: ListenerInfo { tls, routes }, counted } = accepted;
        let trusted = self.shared.trusted_proxies.iter().any(|net| net.contains(&peer));
        let (client, mode) = (ClientInfo { peer, tls, trusted }, self.mode.get());
        let context = ConnectionContext::new(self.context.clone(), routes, client, mode, counted);
        let key = self.connections.borrow_mut().insert(context.clone());
        let registration = Registration(self.clone(), key);
        spawn_local(async move {
            let worker = &registration.0;
            let make_room = |kind| worker.make_room(&context, kind);
            connection::serve(&context, stream, &worker.shared.tls, make_room).await;
            drop(registration);
        });
    }

    /// Waits until the connection may count as one of this kind.
    async fn make_room(&self, context: &ConnectionContext, kind: ConnectionKind) {
        let mut waited = Duration::ZERO;
        while !context.weight.borrow_mut().try_raise(kind, self.shared.connections()) {
            if waited < ROOM_TIMEOUT {
                context.activity.restart_idle_timeout();
            }
            waited += SHED_INTERVAL;
            self.ask_all_to_shed();
            tokio::time::sleep(SHED_INTERVAL).await;
        }
    }

    pub async fn expire_pool(self: Rc<Self>) {
        loop {
            let cutoff = Instant::now();
            tokio::time::sleep(POOL_IDLE).await;
            self.context.pool.expire(cutoff);
        }
    }

    pub fn set_mode(&self, mode: Mode) {
        self.mode.set(mode);
        self.connections.borrow().iter().for_each(|(_, context)| context.activity.drain(mode));
    }

    pub fn drain_listener(&self, routes: &Arc<Routes>) {
        for (_, context) in self.connections.borrow().iter() {
            if Arc::ptr_eq(&context.routes, routes) {
                context.activity.drain(Mode::Closing);
            }
        }
    }

    pub fn ask_all_to_shed(&self) {
        if self.last_shed.get().is_none_or(|last| last.elapsed() >= SHED_INTERVAL) {
            self.last_shed.set(Some(Instant::now()));
            self.shared.broadcast(|| Command::Shed);
        }
    }

    /// Closes idle connections, the longest idle first. No request is cut off.
    pub fn shed(&self) {
        let now = Instant::now();
        self.context.pool.expire(now);
        let connections = self.connections.borrow();
        let mut idle: Vec<_> = connections
            .iter()
            .filter_map(|(_, context)| Some((context.activity.idle_since()?, context)))
            .filter(|(since, _)| now - *since >= SHED_AFTER)
            .collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        for (_, context) in idle.iter().take(connections.len().div_ceil(8)) {
            context.activity.drain(Mode::Closing);
        }
    }
}
