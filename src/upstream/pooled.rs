//! One request's use of a connection to a pod, and where the connection goes afterwards.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::Either;
use http::{HeaderMap, Request, Response};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::body::OutgoingBody;
use super::endpoint_pool::{Connection, EndpointPool};
use super::pinned::{Guard, Pinned, PinnedSet};
use super::{IncomingBody, SendError};
use crate::sync::Task;

/// An upload may go on for this long after its whole response has come.
const LATE_UPLOAD: Duration = Duration::from_secs(30);

/// What becomes of a connection once its request has ended.
enum OnFinish<B> {
    Share,
    Pin(Guard<B>),
    Close,
}

/// The use of a connection for one request. Dropping it cancels the request.
pub struct Pooled<B> {
    endpoint: Rc<EndpointPool<B>>,
    connection: Connection<B>,
    /// This task sends an HTTP/2 body, and ends when it is dropped.
    upload: OnceCell<Task>,
    on_finish: OnFinish<B>,
    pub since: Instant,
}

impl<B: OutgoingBody> Pooled<B> {
    /// `pin` is given for a connection that is pinned already.
    pub(super) fn new(
        endpoint: Rc<EndpointPool<B>>,
        connection: Connection<B>,
        pin: Option<Guard<B>>,
        since: Instant,
    ) -> Self {
        let on_finish = pin.map_or(OnFinish::Share, OnFinish::Pin);
        Self { endpoint, connection, upload: OnceCell::new(), on_finish, since }
    }

    /// Whether the pod can no longer refuse the request. An HTTP/2 pod always can.
    pub fn has_reached_pod(&self) -> bool {
        matches!(&self.connection, Connection::Http1(connection) if connection.has_written())
    }

    /// Returns how long ago the pod was found to have vanished. A request that is waiting for its
    /// response calls this at least once in each [`MAX_CHECK_INTERVAL`](super::MAX_CHECK_INTERVAL).
    pub fn vanished_for(&self) -> Option<Duration> {
        self.endpoint.liveness.vanished_for()
    }

    /// Notes that the request has met a response or an error, and so not silence.
    pub fn record_response(&self) {
        self.endpoint.liveness.record_response();
    }

    /// Whether the pod offers upgrades over HTTP/2 (RFC 8441).
    pub fn takes_extended_connect(&self) -> bool {
        matches!(&self.connection, Connection::Http2(http2) if http2.takes_extended_connect())
    }

    /// Starts the request, and returns the future of its response. `on_hints` gets the headers of
    /// each `103 Early Hints` before that.
    pub fn send(
        &self,
        request: Request<B>,
        on_hints: Option<impl Fn(HeaderMap)>,
    ) -> Result<impl Future<Output = Result<Response<IncomingBody>, SendError>>, SendError> {
        self.endpoint.liveness.expect_response();
        match &self.connection {
            Connection::Http1(connection) => Ok(Either::Left(connection.send(request, on_hints))),
            Connection::Http2(connection) => {
                let (response, upload) = connection.send(request, on_hints)?;
                if let Some(task) = upload {
                    self.upload.get_or_init(|| task);
                }
                Ok(Either::Right(response))
            }
        }
    }

    /// Keeps the connection from every later request, unless it is pinned to its client.
    pub fn retire(&mut self) {
        if let Connection::Http2(connection) = &self.connection {
            self.endpoint.stop_sharing(connection);
        }
        if let OnFinish::Share = self.on_finish {
            self.on_finish = OnFinish::Close;
        }
    }

    pub(super) fn pin(&mut self, set: &mut PinnedSet<B>) -> Option<Pinned<B>> {
        self.retire();
        let has_other_streams =
            matches!(&self.connection, Connection::Http2(c) if Rc::strong_count(c) > 1);
        if has_other_streams || matches!(self.on_finish, OnFinish::Pin(_)) {
            return None;
        }
        let (pinned, guard) = set.add(self.endpoint.clone())?;
        self.on_finish = OnFinish::Pin(guard);
        Some(pinned)
    }

    /// Ends a request whose response has come whole, and frees the connection for another.
    pub fn finish(self, now: Instant) {
        let Self { endpoint, connection, upload, on_finish, since } = self;
        let put_back = move |connection, now| match on_finish {
            OnFinish::Share => endpoint.put(connection, since, now),
            OnFinish::Pin(mut guard) => guard.idle = Some((now, connection)),
            OnFinish::Close => {}
        };
        match connection {
            Connection::Http1(ref http1) if http1.is_free() => put_back(connection, now),
            Connection::Http1(connection) if connection.is_closed() => {}
            Connection::Http1(mut connection) => drop(spawn_local(async move {
                if timeout(LATE_UPLOAD, connection.wait_until_free()).await == Ok(true) {
                    put_back(Connection::Http1(connection), Instant::now());
                }
            })),
            Connection::Http2(_) => match upload.into_inner() {
                Some(task) if !task.is_finished() => drop(spawn_local(async move {
                    _ = timeout(LATE_UPLOAD, task).await;
                    put_back(connection, Instant::now());
                })),
                _ => put_back(connection, now),
            },
        }
    }
}
