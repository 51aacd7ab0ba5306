//! A request at its pod: one attempt to send it, and then its answer's body.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRAILER};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Frame, SizeHint};
use hyper::upgrade::OnUpgrade;

use super::destination::Timeouts;
use super::failure::Failure;
use super::guard::RequestGuard;
use super::head::RequestHead;
use super::headers;
use super::replay_body::{ReplayBody, ReplayReader};
use super::timers::RequestTimers;
use crate::app::Protocol;
use crate::gate::Outcome;
use crate::upstream::{BodyError, IncomingBody, Pinned, PoolKey, Pooled, Reuse, SendError};

/// The fields are dropped in this order, so a pod is told of a cancellation before its permit is
/// given to another request.
pub(crate) struct UpstreamRequest {
    body: IncomingBody,
    pooled: Option<Pooled<ReplayReader>>,
    pub upgrade: Option<OnUpgrade>,
    pub upload: Option<ReplayBody>,
    pub guard: RequestGuard,
    timers: RequestTimers,
    status: StatusCode,
    /// What is left of a body whose end an HTTP/1 client tells by its length.
    remaining: Option<u64>,
}

/// Why an attempt gave no answer.
pub(crate) enum AttemptError {
    Final(Failure),
    Send(SendError),
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

impl From<SendError> for AttemptError {
    fn from(error: SendError) -> Self {
        Self::Send(error)
    }
}

impl UpstreamRequest {
    pub fn new(guard: RequestGuard, upload: Option<ReplayBody>, timeouts: Timeouts) -> Self {
        Self {
            body: IncomingBody::Empty,
            pooled: None,
            upgrade: None,
            upload,
            timers: RequestTimers::new(timeouts, guard.arrived),
            guard,
            status: StatusCode::OK,
            remaining: None,
        }
    }

    pub fn timeouts(&self) -> &Timeouts {
        &self.timers.timeouts
    }

    /// Finds a connection to the pod that the request has a permit on.
    pub async fn connect(
        &mut self,
        pool_key: &PoolKey,
        pinned: Option<Pinned<ReplayReader>>,
        reuse: Reuse,
    ) -> Result<(), SendError> {
        self.pooled = None;
        let (pool, now) = (&self.guard.client.worker.pool, self.guard.released);
        let pooled = pool.checkout(pool_key, pinned, reuse, now).await;
        if let Err(SendError::Exhausted(_)) = pooled {
            pool.expire(Instant::now());
        }
        self.pooled = Some(pooled?);
        Ok(())
    }

    /// Keeps that connection, which carries a login, from all other clients.
    pub fn pin(&mut self, pool_key: &PoolKey) {
        let RequestGuard { client, target, permit, .. } = &self.guard;
        let (Some(pooled), Some(permit)) = (&mut self.pooled, permit) else { return };
        // The streams of an HTTP/2 connection may come from many users, so none inherits a login.
        if client.is_http2.get() {
            pooled.retire();
        } else if let Some(connection) = client.worker.pool.pin(pooled) {
            let pool_key = PoolKey { owner: None, ..pool_key.clone() };
            client.logins.add(target, permit.endpoint().clone(), pool_key, connection);
        }
    }

    /// Sends the request on that connection, and waits for the head of its answer.
    pub async fn send(
        &mut self,
        head: &mut RequestHead,
        to: &PoolKey,
    ) -> Result<Response<IncomingBody>, AttemptError> {
        let Self { pooled: Some(pooled), timers, upload, guard, .. } = self else {
            return Err(Failure::PodFailed.into());
        };
        timers.restart(pooled.since);
        // Such a body can never be sent again, and keeping it would only cost time and memory.
        let sent_once = upload.as_ref().filter(|_| !head.parts.method.is_idempotent());
        let mut response = pin!(pooled.send(outgoing(head, to, upload.as_ref()))?);
        poll_fn(|cx| match response.as_mut().poll(cx) {
            Poll::Ready(Ok(response)) => Poll::Ready(Ok(response)),
            // A pod cannot be blamed for a request that its client broke off.
            Poll::Ready(Err(error)) => Poll::Ready(Err(upload
                .as_ref()
                .and_then(ReplayBody::failure)
                .map_or(error.into(), AttemptError::Final))),
            Poll::Pending => {
                if let Some(upload) = sent_once.filter(|_| pooled.has_reached_pod()) {
                    upload.commit();
                }
                if let Poll::Ready(full) =
                    timers.poll_backpressure(cx, upload.as_ref(), false, guard)
                {
                    return Poll::Ready(Err(AttemptError::Final(full.into())));
                }
                let overdue =
                    timers.poll_response_start(cx, upload.as_ref(), guard.permit.as_ref());
                overdue.map(|failure| Err(failure.into()))
            }
        })
        .await
    }

    /// Takes in the pod's answer, and gives the head to send to the client.
    pub fn accept(
        &mut self,
        mut response: Response<IncomingBody>,
        request: &RequestHead,
    ) -> Result<Response<()>, Failure> {
        self.upload.iter().for_each(ReplayBody::commit);
        self.status = response.status();
        // A 204 has no body. One that declares a body may be about to send it, and the next request
        // on the connection would get that for its answer.
        if self.status == StatusCode::NO_CONTENT
            && response.version() < Version::HTTP_2
            && headers::declares_body(response.headers())
        {
            self.pooled.iter_mut().for_each(Pooled::retire);
        }
        let hop = headers::strip_hop_by_hop(response.headers_mut());
        if hop.has_unsupported_coding {
            return Err(
                self.log_pod_failure(&"its answer has a transfer coding other than chunked")
            );
        }
        if self.status == StatusCode::SWITCHING_PROTOCOLS {
            let Some(protocols) = hop.upgrade.filter(|_| request.hop.upgrade.is_some()) else {
                return Err(self.log_pod_failure(&"it switched protocols unasked"));
            };
            headers::set_upgrade(response.headers_mut(), protocols);
            self.upgrade = Some(hyper::upgrade::on(&mut response));
        } else if self.upload.as_ref().is_some_and(ReplayBody::awaits_chunks) {
            // On a connection that stays, hyper never ends a body whose trailers follow the answer.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }

        let (mut head, body) = response.into_parts();
        head.version = Version::HTTP_11;
        self.body = body;
        // hyper has checked that repeated lengths agree, but HTTP/2 clients take only one.
        if head.headers.len() > head.headers.keys_len()
            && let Some(length) = head.headers.get_all(CONTENT_LENGTH).iter().nth(1).cloned()
        {
            head.headers.insert(CONTENT_LENGTH, length);
        }
        if request.parts.version < Version::HTTP_2 && matches!(self.body, IncomingBody::Http2(_)) {
            // Trailers need chunks.
            if request.hop.accepts_trailers && head.headers.contains_key(TRAILER) {
                head.headers.remove(CONTENT_LENGTH);
            }
            let bodiless =
                request.parts.method == Method::HEAD || matches!(self.status.as_u16(), 204 | 304);
            self.remaining =
                if bodiless { Some(0) } else { headers::content_length(&head.headers) };
        }
        self.timers.restart_lazily();
        self.finish_if_complete();
        Ok(Response::from_parts(head, ()))
    }

    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            return self.poll_stalled(cx, false).map(|()| Some(Err(BodyError::Cut)));
        };
        self.timers.restart_lazily();
        match &frame {
            Some(Ok(frame)) => match frame.data_ref() {
                Some(data) => {
                    let length = data.len() as u64;
                    self.guard.bytes += length;
                    self.remaining = self.remaining.map(|left| left.saturating_sub(length));
                    self.finish_if_complete();
                }
                None => self.finish(),
            },
            Some(Err(error)) => {
                let client_failure = self.upload.as_ref().and_then(ReplayBody::failure);
                let failure = client_failure.unwrap_or_else(|| self.log_pod_failure(error));
                self.guard.outcome.get_or_insert(failure.outcome());
            }
            None => self.finish(),
        }
        Poll::Ready(frame)
    }

    /// Ready once no byte has gone either way for too long. `unread` says that it is the client
    /// that is being waited for.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, unread: bool) -> Poll<()> {
        let upload = self.upload.as_ref();
        if self.timers.poll_backpressure(cx, upload, unread, &self.guard).is_pending() {
            ready!(self.timers.poll_stalled(cx, upload));
        }
        self.guard.outcome.get_or_insert(Outcome::Stalled);
        Poll::Ready(())
    }

    fn finish_if_complete(&mut self) {
        if self.upgrade.is_none() && (self.remaining == Some(0) || self.body.is_end_stream()) {
            self.finish();
        }
    }

    fn finish(&mut self) {
        self.guard.outcome.get_or_insert(Outcome::from_status(self.status.as_u16()));
        self.body = IncomingBody::Empty;
        if let Some(pooled) = self.pooled.take() {
            pooled.finish(*self.guard.ended.insert(Instant::now()));
        }
    }

    /// Whether the answer has ended, one way or another.
    pub fn has_ended(&self) -> bool {
        self.guard.outcome.is_some()
    }

    /// Whether all of the answer has been read.
    pub fn is_complete(&self) -> bool {
        matches!(self.body, IncomingBody::Empty)
    }

    pub fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    pub fn log_pod_failure(&self, cause: &dyn std::fmt::Display) -> Failure {
        let (revision, pod) = (&self.guard.target.id, self.guard.pod());
        if self.guard.client.worker.failure_lines.take() {
            tracing::warn!(%revision, pod, "a request failed at its pod: {cause}");
        }
        Failure::PodFailed
    }
}

fn outgoing(
    head: &mut RequestHead,
    to: &PoolKey,
    upload: Option<&ReplayBody>,
) -> Request<ReplayReader> {
    let body = upload.map(ReplayBody::reader).unwrap_or_default();
    let has_body = !body.is_end_stream();
    let mut request = head.take_upstream_request(to, body, has_body);
    if head.expects_continue && has_body && to.protocol == Protocol::Http1 {
        request.headers_mut().insert(EXPECT, HeaderValue::from_static("100-continue"));
        ReplayReader::await_continue(&mut request);
    }
    request
}
