//! One traffic thread's connections to pods.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use hyper::body::Body;
use tokio::time::timeout;

use super::pinned::{Pinned, PinnedSet};
use super::stream::dial;
use super::turns::{DialPermit, Turns};
use super::{BodyError, Descriptors, Lease, PoolKey, SendError, http1, http2};
use crate::app::Protocol;

/// Long enough for a full listen queue to drop the first few attempts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Connections being opened to one endpoint. The rest of a burst takes whichever is free first.
const MAX_DIALS: u32 = 32;
/// Some servers close an idle connection after 2 s. One idle for less is not being closed.
const SURELY_OPEN: Duration = Duration::from_secs(1);

/// Which existing connections a request may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// Any, since it can be sent again.
    Any,
    /// Only those that the pod is unlikely to be closing.
    Recent,
    Never,
}

pub struct Pool<B> {
    peers: RefCell<HashMap<PoolKey, Rc<Peer<B>>>>,
    pinned: RefCell<PinnedSet<B>>,
    descriptors: Arc<Descriptors>,
}

/// The connections to one endpoint.
pub(super) struct Peer<B> {
    /// The most recently used is last.
    idle: RefCell<Vec<(Instant, Box<http1::Connection<B>>)>>,
    shared: RefCell<Vec<(Instant, Rc<http2::Connection>)>>,
    pub turns: Rc<Turns>,
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> Pool<B> {
    pub fn new(descriptors: Arc<Descriptors>) -> Self {
        Self { peers: RefCell::default(), pinned: PinnedSet::new().into(), descriptors }
    }

    /// Takes the client's `pinned` connection if it is still open, and else one that `reuse` allows.
    pub async fn lease(
        &self,
        pool_key: &PoolKey,
        pinned: Option<Pinned<B>>,
        reuse: Reuse,
        now: Instant,
    ) -> Result<Lease<B>, SendError> {
        let peer = self.peer(pool_key);
        if let Some(pinned) = pinned
            && let Some((link, guard)) = Box::pin(pinned.take()).await
        {
            return Ok(Lease::new(peer, link, Some(guard), Instant::now()));
        }
        let (link, since) = match peer.existing(pool_key.protocol, reuse, now) {
            Some(link) => (link, now),
            None => (Box::pin(peer.next(pool_key, reuse)).await?, Instant::now()),
        };
        Ok(Lease::new(peer, link, None, since))
    }

    /// Takes the connection of `lease` out of the pool for good. Gives it to the caller to keep,
    /// unless it is pinned already or other requests are using it.
    pub fn pin(&self, lease: &mut Lease<B>) -> Option<Pinned<B>> {
        lease.pin(&mut self.pinned.borrow_mut())
    }

    /// Closes the connections of the endpoints that have this owner.
    pub fn close_owned(&self, owner: usize) {
        self.peers.borrow_mut().retain(|pool_key, _| pool_key.owner != Some(owner));
    }

    /// Closes the connections that have not been used since `cutoff`.
    pub fn expire(&self, cutoff: Instant) {
        self.pinned.borrow_mut().expire(cutoff);
        self.peers.borrow_mut().retain(|_, peer| {
            let (mut idle, mut shared) = (peer.idle.borrow_mut(), peer.shared.borrow_mut());
            idle.retain(|(used, connection)| *used > cutoff && !connection.is_closed());
            shared.retain(|(used, connection)| *used > cutoff || Rc::strong_count(connection) > 1);
            Rc::strong_count(peer) > 1 || !idle.is_empty() || !shared.is_empty()
        });
    }

    fn peer(&self, pool_key: &PoolKey) -> Rc<Peer<B>> {
        let mut peers = self.peers.borrow_mut();
        if let Some(peer) = peers.get(pool_key) {
            return peer.clone();
        }
        let (idle, shared) = Default::default();
        let peer = Rc::new(Peer { idle, shared, turns: Turns::new(self.descriptors.clone()) });
        peers.insert(pool_key.clone(), peer.clone());
        peer
    }
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> Peer<B> {
    fn existing(&self, protocol: Protocol, reuse: Reuse, now: Instant) -> Option<Link<B>> {
        match (protocol, reuse) {
            (_, Reuse::Never) => None,
            (Protocol::Http1, _) => loop {
                let (used, connection) = self.idle.borrow_mut().pop()?;
                if connection.is_free() {
                    let usable = reuse == Reuse::Any || now - used < SURELY_OPEN;
                    return usable.then_some(Link::Http1(connection));
                }
            },
            // A pod announces the end of an HTTP/2 connection, and says what it did not process.
            (Protocol::H2c, _) => {
                let mut shared = self.shared.borrow_mut();
                loop {
                    let has_room = |(_, c): &(_, Rc<_>)| {
                        Rc::strong_count(c) <= http2::Connection::max_streams(c)
                    };
                    let index = shared.iter().position(has_room)?;
                    let (used, connection) = &mut shared[index];
                    if connection.is_open() {
                        *used = now;
                        return Some(Link::Http2(connection.clone()));
                    }
                    shared.remove(index);
                }
            }
        }
    }

    /// Waits for a turn to dial, or for a connection to come free.
    async fn next(&self, pool_key: &PoolKey, reuse: Reuse) -> Result<Link<B>, SendError> {
        let max_dials = if pool_key.protocol == Protocol::H2c { 1 } else { MAX_DIALS };
        let permit = loop {
            if let Some(permit) = self.turns.permit(max_dials) {
                break permit;
            }
            if timeout(CONNECT_TIMEOUT, self.turns.changed()).await.is_err() {
                return Err(SendError::Exhausted(io::ErrorKind::QuotaExceeded.into()));
            }
            if let Some(link) = self.existing(pool_key.protocol, reuse, Instant::now()) {
                // The next in line may find room too.
                self.turns.wake_next();
                return Ok(link);
            }
        };
        let opened = timeout(CONNECT_TIMEOUT, self.open(pool_key, permit)).await;
        opened.map_err(|_| SendError::Unreachable(io::ErrorKind::TimedOut.into()))?
    }

    async fn open(&self, pool_key: &PoolKey, permit: DialPermit) -> Result<Link<B>, SendError> {
        let stream = dial(pool_key).await?;
        Ok(match pool_key.protocol {
            Protocol::Http1 => {
                Link::Http1(Box::new(http1::Connection::open(stream, permit).await?))
            }
            Protocol::H2c => {
                let connection = Rc::new(Box::pin(http2::Connection::open(stream, permit)).await?);
                self.shared.borrow_mut().push((Instant::now(), connection.clone()));
                Link::Http2(connection)
            }
        })
    }

    pub fn take_back(&self, link: Link<B>, now: Instant) {
        // An HTTP/2 connection stays in the pool while it is used.
        if let Link::Http1(connection) = link {
            self.idle.borrow_mut().push((now, connection));
            self.turns.wake_next();
        }
    }

    pub fn stop_sharing(&self, connection: &Rc<http2::Connection>) {
        self.shared.borrow_mut().retain(|(_, other)| !Rc::ptr_eq(other, connection));
    }
}

pub(super) enum Link<B> {
    Http1(Box<http1::Connection<B>>),
    Http2(Rc<http2::Connection>),
}

impl<B: Body<Data = Bytes, Error = BodyError> + 'static> Link<B> {
    /// Whether a connection that has no request can take one.
    pub fn is_open(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.is_free(),
            Self::Http2(connection) => connection.is_open(),
        }
    }
}
