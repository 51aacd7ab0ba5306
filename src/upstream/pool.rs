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

use super::dial_limiter::{DialLimiter, DialPermit};
use super::pinned::{Pinned, PinnedSet};
use super::stream::dial;
use super::{BodyError, Descriptors, PoolKey, Pooled, SendError, http1, http2};
use crate::app::Protocol;

/// Long enough for a full listen queue to drop the first few attempts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Connections being opened to one endpoint. The rest of a burst takes whichever is free first.
const MAX_DIALS: u32 = 32;
/// Some servers close an idle connection after 2 s. One idle for less is not being closed.
const RECENTLY_USED: Duration = Duration::from_secs(1);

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
    endpoints: RefCell<HashMap<PoolKey, Rc<EndpointPool<B>>>>,
    pinned: RefCell<PinnedSet<B>>,
    descriptors: Arc<Descriptors>,
}

/// The connections to one endpoint.
pub(super) struct EndpointPool<B> {
    /// The most recently used is last.
    idle: RefCell<Vec<(Instant, Box<http1::Connection<B>>)>>,
    shared: RefCell<Vec<(Instant, Rc<http2::Connection>)>>,
    pub dial_limiter: Rc<DialLimiter>,
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> Pool<B> {
    pub fn new(descriptors: Arc<Descriptors>) -> Self {
        Self { endpoints: RefCell::default(), pinned: PinnedSet::new().into(), descriptors }
    }

    /// Takes the client's `pinned` connection if it is still open, and else one that `reuse` allows.
    pub async fn checkout(
        &self,
        pool_key: &PoolKey,
        pinned: Option<Pinned<B>>,
        reuse: Reuse,
        now: Instant,
    ) -> Result<Pooled<B>, SendError> {
        let endpoint = self.endpoint(pool_key);
        if let Some(pinned) = pinned
            && let Some((connection, guard)) = Box::pin(pinned.take()).await
        {
            return Ok(Pooled::new(endpoint, connection, Some(guard), Instant::now()));
        }
        let (connection, since) = match endpoint.existing(pool_key.protocol, reuse, now) {
            Some(connection) => (connection, now),
            None => (Box::pin(endpoint.next(pool_key, reuse)).await?, Instant::now()),
        };
        Ok(Pooled::new(endpoint, connection, None, since))
    }

    /// Takes the connection of `lease` out of the pool for good. Gives it to the caller to keep,
    /// unless it is pinned already or other requests are using it.
    pub fn pin(&self, pooled: &mut Pooled<B>) -> Option<Pinned<B>> {
        pooled.pin(&mut self.pinned.borrow_mut())
    }

    /// Closes the connections of the endpoints that have this owner.
    pub fn close_owned(&self, owner: usize) {
        self.endpoints.borrow_mut().retain(|pool_key, _| pool_key.owner != Some(owner));
    }

    /// Closes the connections that have not been used since `cutoff`.
    pub fn expire(&self, cutoff: Instant) {
        self.pinned.borrow_mut().expire(cutoff);
        self.endpoints.borrow_mut().retain(|_, endpoint| {
            let (mut idle, mut shared) = (endpoint.idle.borrow_mut(), endpoint.shared.borrow_mut());
            idle.retain(|(used, connection)| *used > cutoff && !connection.is_closed());
            shared.retain(|(used, connection)| *used > cutoff || Rc::strong_count(connection) > 1);
            Rc::strong_count(endpoint) > 1 || !idle.is_empty() || !shared.is_empty()
        });
    }

    fn endpoint(&self, pool_key: &PoolKey) -> Rc<EndpointPool<B>> {
        let mut endpoints = self.endpoints.borrow_mut();
        if let Some(endpoint) = endpoints.get(pool_key) {
            return endpoint.clone();
        }
        let (idle, shared) = Default::default();
        let endpoint = Rc::new(EndpointPool {
            idle,
            shared,
            dial_limiter: DialLimiter::new(self.descriptors.clone()),
        });
        endpoints.insert(pool_key.clone(), endpoint.clone());
        endpoint
    }
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> EndpointPool<B> {
    fn existing(&self, protocol: Protocol, reuse: Reuse, now: Instant) -> Option<Connection<B>> {
        match (protocol, reuse) {
            (_, Reuse::Never) => None,
            (Protocol::Http1, _) => loop {
                let (used, connection) = self.idle.borrow_mut().pop()?;
                if connection.is_free() {
                    let usable = reuse == Reuse::Any || now - used < RECENTLY_USED;
                    return usable.then_some(Connection::Http1(connection));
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
                        return Some(Connection::Http2(connection.clone()));
                    }
                    shared.remove(index);
                }
            }
        }
    }

    /// Waits for a turn to dial, or for a connection to come free.
    async fn next(&self, pool_key: &PoolKey, reuse: Reuse) -> Result<Connection<B>, SendError> {
        let max_dials = if pool_key.protocol == Protocol::H2c { 1 } else { MAX_DIALS };
        let permit = loop {
            if let Some(permit) = self.dial_limiter.permit(max_dials) {
                break permit;
            }
            if timeout(CONNECT_TIMEOUT, self.dial_limiter.changed()).await.is_err() {
                return Err(SendError::Exhausted(io::ErrorKind::QuotaExceeded.into()));
            }
            if let Some(connection) = self.existing(pool_key.protocol, reuse, Instant::now()) {
                // The next in line may find room too.
                self.dial_limiter.wake_next();
                return Ok(connection);
            }
        };
        let opened = timeout(CONNECT_TIMEOUT, self.open(pool_key, permit)).await;
        opened.map_err(|_| SendError::Unreachable(io::ErrorKind::TimedOut.into()))?
    }

    async fn open(
        &self,
        pool_key: &PoolKey,
        permit: DialPermit,
    ) -> Result<Connection<B>, SendError> {
        let stream = dial(pool_key).await?;
        Ok(match pool_key.protocol {
            Protocol::Http1 => {
                Connection::Http1(Box::new(http1::Connection::open(stream, permit).await?))
            }
            Protocol::H2c => {
                let connection = Rc::new(Box::pin(http2::Connection::open(stream, permit)).await?);
                self.shared.borrow_mut().push((Instant::now(), connection.clone()));
                Connection::Http2(connection)
            }
        })
    }

    pub fn put(&self, connection: Connection<B>, now: Instant) {
        // An HTTP/2 connection stays in the pool while it is used.
        if let Connection::Http1(connection) = connection {
            self.idle.borrow_mut().push((now, connection));
            self.dial_limiter.wake_next();
        }
    }

    pub fn stop_sharing(&self, connection: &Rc<http2::Connection>) {
        self.shared.borrow_mut().retain(|(_, other)| !Rc::ptr_eq(other, connection));
    }
}

pub(super) enum Connection<B> {
    Http1(Box<http1::Connection<B>>),
    Http2(Rc<http2::Connection>),
}

impl<B: Body<Data = Bytes, Error = BodyError> + 'static> Connection<B> {
    /// Whether a connection that has no request can take one.
    pub fn is_open(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.is_free(),
            Self::Http2(connection) => connection.is_open(),
        }
    }
}
