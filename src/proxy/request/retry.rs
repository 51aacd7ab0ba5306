//! A routed request: it waits for a permit, is sent, and is sent again where that is safe.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, OptionFuture};
use http::Response;
use http::header::SET_COOKIE;
use hyper::body::Body;

use super::context::DownstreamConnection;
use super::destination::{Destination, Selection, StickyKey};
use super::failure::{Failure, ResponseFormat};
use super::guard::RequestGuard;
use super::head::RequestHead;
use super::replay_body::ReplayBody;
use super::response::ResponseBody;
use super::send::{AttemptError, UpstreamRequest};
use super::{connection_auth, finish_abandoned, grpc};
use crate::app::Protocol;
use crate::gate::{Outcome, Preference, Refusal};
use crate::proxy::hold;
use crate::upstream::{Reuse, SendError};

/// How often a pod may accept a connection and then not take the request, before it is given up.
const MAX_REFUSALS: u32 = 12;

fn boxed(
    answer: impl Future<Output = Response<ResponseBody>> + 'static,
    at_pod: Option<Rc<Cell<bool>>>,
) -> LocalBoxFuture<'static, Response<ResponseBody>> {
    match at_pod {
        Some(at_pod) => Box::pin(finish_abandoned::shield(answer, at_pod)),
        None => Box::pin(answer),
    }
}

/// A request that has a revision and no answer yet.
pub(crate) struct ProxyRequest {
    pub head: RequestHead,
    destination: Arc<Destination>,
    sticky_key: Option<StickyKey>,
    preference: Option<Preference>,
    pub exchange: Box<UpstreamRequest>,
    /// Set while a pod has the request, where that decides whether it may be cancelled.
    at_pod: Option<Rc<Cell<bool>>>,
}

impl ProxyRequest {
    pub fn new(
        client: &Rc<DownstreamConnection>,
        head: RequestHead,
        destination: Arc<Destination>,
        Selection { target, preference }: Selection,
        sticky_key: Option<StickyKey>,
        upload: Option<ReplayBody>,
    ) -> Box<Self> {
        client.apply_stall_timeout(destination.timeouts.stall);
        let at_pod = target.finish_abandoned.then(Rc::default);
        let guard = RequestGuard::begin(client.clone(), target, destination.passive);
        let exchange = Box::new(UpstreamRequest::new(guard, upload, destination.timeouts));
        Box::new(Self { head, destination, sticky_key, preference, exchange, at_pod })
    }

    pub fn run(
        mut self: Box<Self>,
        format: ResponseFormat,
    ) -> LocalBoxFuture<'static, Response<ResponseBody>> {
        let at_pod = self.at_pod.clone();
        if self.exchange.guard.target.alternatives.is_some() {
            return boxed(self.answer_or_divert(format), at_pod);
        }
        let answer = async move {
            let delivered = self.deliver().await;
            self.conclude(delivered, format)
        };
        boxed(answer, at_pod)
    }

    pub fn conclude(
        mut self,
        delivered: Result<Response<()>, Failure>,
        format: ResponseFormat,
    ) -> Response<ResponseBody> {
        match delivered {
            Ok(mut response) => {
                if let Some(cookie) = self.sticky_key.and_then(|sticky_key| sticky_key.set_cookie) {
                    response.headers_mut().append(SET_COOKIE, cookie);
                }
                self.exchange.guard.status = Some(response.status());
                response.map(|()| ResponseBody::from_pod(self.exchange))
            }
            Err(failure) => {
                let response = match (failure, &self.destination.while_asleep) {
                    (Failure::Refused(Refusal::Asleep), Some(fixed)) => {
                        fixed.to_response(failure, format)
                    }
                    _ => failure.to_response(format),
                };
                self.end_with(failure.outcome(), response)
            }
        }
    }

    /// Ends it with an answer of wakegate's own.
    pub fn end_with(
        mut self,
        outcome: Outcome,
        response: Response<ResponseBody>,
    ) -> Response<ResponseBody> {
        let guard = &mut self.exchange.guard;
        (guard.outcome, guard.status) = (Some(outcome), Some(response.status()));
        guard.bytes = response.body().size_hint().lower();
        response
    }

    pub async fn deliver(&mut self) -> Result<Response<()>, Failure> {
        let guard = &self.exchange.guard;
        if !guard.client.admit(&guard.target.id.app) {
            return Err(Failure::TooManyConnections);
        }
        if let Some(upload) = self.exchange.upload.as_ref().filter(|_| !self.head.expects_continue)
        {
            upload.check_start().await?;
        }
        let guard = &mut self.exchange.guard;
        guard.permit = guard.target.gate.try_acquire(self.preference);
        if guard.permit.is_none() {
            Box::pin(self.wait()).await?;
        }

        let repeatable = self.head.parts.method.is_idempotent();
        let mut reuse = if repeatable { Reuse::Any } else { Reuse::Recent };
        let mut retries = 0;
        loop {
            let error = match self.attempt(reuse).await {
                Ok(response) => return Ok(response),
                Err(AttemptError::Final(failure)) => return Err(failure),
                Err(AttemptError::Send(error)) => error,
            };
            self.head.restore();
            let intact = self.exchange.upload.as_ref().is_none_or(ReplayBody::can_replay);
            let maybe_processed = &mut self.exchange.guard.maybe_processed;
            match error {
                SendError::Stale(_) if intact && repeatable && !*maybe_processed => {
                    *maybe_processed = true;
                    reuse = Reuse::Never;
                }
                SendError::Unreachable(_) | SendError::Exhausted(_) if intact => {
                    Box::pin(self.go_back(&error, retries)).await?;
                }
                SendError::NotTaken(_) if intact && retries < MAX_REFUSALS => {
                    Box::pin(self.go_back(&error, retries)).await?;
                }
                SendError::Tls(_) => {
                    self.exchange.log_pod_failure(&error);
                    return Err(Failure::PodTls);
                }
                error => return Err(self.exchange.log_pod_failure(&error)),
            }
            retries += 1;
        }
    }

    async fn attempt(&mut self, mut reuse: Reuse) -> Result<Response<()>, AttemptError> {
        let guard = &self.exchange.guard;
        let endpoint = guard.permit.as_ref().ok_or(Failure::PodFailed)?.endpoint();
        let mut pool_key = self.destination.pool_key(endpoint, guard.target.trust().await?)?;
        // Only HTTP/1.1 has upgrades, and servers that offer them speak it beside h2c.
        if self.head.hop.upgrade.is_some() {
            pool_key.protocol = Protocol::Http1;
        }
        let pinned = guard.client.logins.connection_to(&pool_key).filter(|_| reuse != Reuse::Never);
        let has_credentials = connection_auth::has_credentials(&self.head.parts.headers);
        match pool_key.protocol {
            // Other clients may have streams on any HTTP/2 connection that is in the pool.
            Protocol::H2c if has_credentials => reuse = Reuse::Never,
            Protocol::H2c => pool_key.owner = guard.client.own_connections(&self.head),
            Protocol::Http1 => {}
        }
        self.exchange.connect(&pool_key, pinned, reuse).await?;
        if has_credentials {
            self.exchange.pin(&pool_key);
        }
        self.at_pod.iter().for_each(|at_pod| at_pod.set(true));
        let answered = self.exchange.send(&mut self.head, &pool_key).await;
        self.at_pod.iter().for_each(|at_pod| at_pod.set(false));
        let response = answered?;
        if connection_auth::has_challenge(response.headers()) {
            self.exchange.pin(&pool_key);
        }
        Ok(self.exchange.accept(response, &self.head)?)
    }

    /// Takes a request that was not processed to another pod, or back to its place in the queue.
    async fn go_back(&mut self, error: &SendError, retries: u32) -> Result<(), Failure> {
        let guard = &self.exchange.guard;
        tracing::debug!(revision = %guard.target.id, pod = guard.pod(), "trying again: {error}");
        match (error, &guard.permit) {
            // A port that only one route uses does not take the pod out of service.
            (SendError::Unreachable(_), Some(permit))
                if self.destination.uses_main_port(permit.endpoint()) =>
            {
                permit.exclude_pod();
            }
            _ if retries > 1 => {
                tokio::time::sleep(Duration::from_millis(1 << retries.min(8))).await;
            }
            _ => {}
        }
        if guard.arrived.elapsed() >= guard.target.hold.timeout.0 {
            return Err(Failure::HoldTimeout);
        }
        self.wait().await
    }

    /// Waits for a permit. The wait comes out of a gRPC call's deadline.
    async fn wait(&mut self) -> Result<(), Failure> {
        self.head.compact();
        let UpstreamRequest { guard, upload, .. } = &mut *self.exchange;
        let deadline = grpc::timeout(&self.head.parts).map(|left| guard.released + left);
        let (alternatives, gate, arrived) =
            (guard.alternatives().cloned(), guard.target.gate.clone(), guard.arrived);
        // No other App or page can stand in for the pod that the client is logged in to.
        let alternatives =
            alternatives.filter(|_| !matches!(self.preference, Some(Preference::Pod(_))));
        let detour =
            alternatives.as_ref().map(|alternatives| alternatives.due(&gate, &self.head, arrived));
        let waited = tokio::select! {
            biased;
            waited = hold::wait(guard, upload.as_ref(), self.preference, deadline) => waited,
            Some(failure) = OptionFuture::from(detour) => Err(failure),
        };
        guard.released = Instant::now();
        if let Some(deadline) = deadline {
            grpc::set_timeout(&mut self.head.parts.headers, deadline - guard.released);
        }
        // Reading ahead has told the client to go on.
        self.head.expects_continue &= upload.as_ref().is_some_and(ReplayBody::is_untouched);
        waited
    }
}
