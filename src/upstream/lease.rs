//! One request's use of a connection to a pod, and where the connection goes afterwards.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Body;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::pinned::{Guard, Pinned, PinnedSet};
use super::pool::{Link, Peer};
use super::{BodyError, Inbound, SendError};

/// How long an upload may go on after its whole answer has come.
const LATE_UPLOAD: Duration = Duration::from_secs(30);

/// The task that sends an HTTP/2 body, ended on drop.
#[derive(Default)]
struct Uploader(OnceCell<JoinHandle<()>>);

impl Drop for Uploader {
    fn drop(&mut self) {
        self.0.get().inspect(|task| task.abort());
    }
}

/// What becomes of a connection once its request has ended.
enum Afterwards<B> {
    Share,
    Pin(Guard<B>),
    Close,
}

/// The use of a connection for one request. Dropping it cancels the request.
pub struct Lease<B> {
    peer: Rc<Peer<B>>,
    link: Link<B>,
    upload: Uploader,
    afterwards: Afterwards<B>,
    pub since: Instant,
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> Lease<B> {
    /// `pin` is given for a connection that is pinned already.
    pub(super) fn new(
        peer: Rc<Peer<B>>,
        link: Link<B>,
        pin: Option<Guard<B>>,
        since: Instant,
    ) -> Self {
        let afterwards = pin.map_or(Afterwards::Share, Afterwards::Pin);
        Self { peer, link, upload: Uploader::default(), afterwards, since }
    }

    /// Whether the request is past being refused. On HTTP/2 even one that is written is not.
    pub fn has_reached_pod(&self) -> bool {
        matches!(&self.link, Link::Http1(connection) if connection.has_written())
    }

    /// Starts the request, and gives the future of its answer.
    pub fn send(
        &self,
        request: Request<B>,
    ) -> Result<impl Future<Output = Result<Response<Inbound>, SendError>>, SendError> {
        match &self.link {
            Link::Http1(connection) => Ok(Either::Left(connection.send(request))),
            Link::Http2(connection) => {
                let (answer, upload) = connection.send(request)?;
                if let Some(task) = upload {
                    self.upload.0.get_or_init(|| task);
                }
                Ok(Either::Right(answer))
            }
        }
    }

    /// Keeps the connection from every later request, unless it is pinned to its client.
    pub fn retire(&mut self) {
        if let Link::Http2(connection) = &self.link {
            self.peer.stop_sharing(connection);
        }
        if let Afterwards::Share = self.afterwards {
            self.afterwards = Afterwards::Close;
        }
    }

    pub(super) fn pin(&mut self, set: &mut PinnedSet<B>) -> Option<Pinned<B>> {
        self.retire();
        let has_other_streams = matches!(&self.link, Link::Http2(c) if Rc::strong_count(c) > 1);
        if has_other_streams || matches!(self.afterwards, Afterwards::Pin(_)) {
            return None;
        }
        let (pinned, guard) = set.add(self.peer.clone())?;
        self.afterwards = Afterwards::Pin(guard);
        Some(pinned)
    }

    /// Ends a request whose answer has come whole, and frees the connection for another.
    pub fn finish(self, now: Instant) {
        let Self { peer, link, mut upload, afterwards, .. } = self;
        let put_back = move |link, now| match afterwards {
            Afterwards::Share => peer.take_back(link, now),
            Afterwards::Pin(mut guard) => guard.idle = Some((now, link)),
            Afterwards::Close => {}
        };
        match link {
            Link::Http1(ref connection) if connection.is_free() => put_back(link, now),
            Link::Http1(connection) if connection.is_closed() => {}
            Link::Http1(mut connection) => drop(spawn_local(async move {
                if timeout(LATE_UPLOAD, connection.comes_free()).await == Ok(true) {
                    put_back(Link::Http1(connection), Instant::now());
                }
            })),
            Link::Http2(_) if upload.0.get().is_none_or(JoinHandle::is_finished) => {
                put_back(link, now);
            }
            Link::Http2(_) => drop(spawn_local(async move {
                if let Some(task) = upload.0.get_mut() {
                    _ = timeout(LATE_UPLOAD, task).await;
                }
                drop(upload);
                put_back(link, Instant::now());
            })),
        }
    }
}
