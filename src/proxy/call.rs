//! A routed request: it waits for a permit, is sent, and is sent again where that is safe.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, OptionFuture};
use http::Response;
use http::header::SET_COOKIE;
use hyper::body::Body;

use super::client::Client;
use super::destination::{Bond, Choice, Destination};
use super::exchange::{Exchange, Setback};
use super::failure::{Asker, Failure};
use super::head::Head;
use super::reply::Reply;
use super::upload::Upload;
use super::visit::Visit;
use super::{abandoned, grpc, hold, login};
use crate::app::Protocol;
use crate::gate::{Outcome, Preference, Refusal};
use crate::upstream::{Reuse, SendError};

/// How often a pod may accept a connection and then not take the request, before it is given up.
const MAX_REFUSALS: u32 = 12;

fn boxed(
    answer: impl Future<Output = Response<Reply>> + 'static,
    at_pod: Option<Rc<Cell<bool>>>,
) -> LocalBoxFuture<'static, Response<Reply>> {
    match at_pod {
        Some(at_pod) => Box::pin(abandoned::shield(answer, at_pod)),
        None => Box::pin(answer),
    }
}

/// A request that has a revision and no answer yet.
pub(super) struct Call {
    pub head: Head,
    destination: Arc<Destination>,
    bond: Option<Bond>,
    preference: Option<Preference>,
    pub exchange: Box<Exchange>,
    /// Set while a pod has the request, where that decides whether it may be cancelled.
    at_pod: Option<Rc<Cell<bool>>>,
}

impl Call {
    pub fn new(
        client: &Rc<Client>,
        head: Head,
        destination: Arc<Destination>,
        Choice { target, preference }: Choice,
        bond: Option<Bond>,
        upload: Option<Upload>,
    ) -> Box<Self> {
        client.apply_stall_timeout(destination.timeouts.stall);
        let at_pod = target.finish_abandoned.then(Rc::default);
        let visit = Visit::begin(client.clone(), target, destination.passive);
        let exchange = Box::new(Exchange::new(visit, upload, destination.timeouts));
        Box::new(Self { head, destination, bond, preference, exchange, at_pod })
    }

    pub fn run(mut self: Box<Self>, asker: Asker) -> LocalBoxFuture<'static, Response<Reply>> {
        let at_pod = self.at_pod.clone();
        if self.exchange.visit.target.detours.is_some() {
            return boxed(self.answer_or_divert(asker), at_pod);
        }
        let answer = async move {
            let delivered = self.deliver().await;
            self.conclude(delivered, asker)
        };
        boxed(answer, at_pod)
    }

    pub fn conclude(
        mut self,
        delivered: Result<Response<()>, Failure>,
        asker: Asker,
    ) -> Response<Reply> {
        match delivered {
            Ok(mut response) => {
                if let Some(cookie) = self.bond.and_then(|bond| bond.set_cookie) {
                    response.headers_mut().append(SET_COOKIE, cookie);
                }
                self.exchange.visit.status = Some(response.status());
                response.map(|()| Reply::from_pod(self.exchange))
            }
            Err(failure) => {
                let response = match (failure, &self.destination.while_asleep) {
                    (Failure::Refused(Refusal::Asleep), Some(fixed)) => {
                        fixed.to_response(failure, asker)
                    }
                    _ => failure.to_response(asker),
                };
                self.end_with(failure.outcome(), response)
            }
        }
    }

    /// Ends it with an answer of wakegate's own.
    pub fn end_with(mut self, outcome: Outcome, response: Response<Reply>) -> Response<Reply> {
        let visit = &mut self.exchange.visit;
        (visit.outcome, visit.status) = (Some(outcome), Some(response.status()));
        visit.bytes = response.body().size_hint().lower();
        response
    }

    pub async fn deliver(&mut self) -> Result<Response<()>, Failure> {
        let visit = &self.exchange.visit;
        if !visit.client.admit(&visit.target.id.app) {
            return Err(Failure::Crowded);
        }
        if let Some(upload) = self.exchange.upload.as_ref().filter(|_| !self.head.expects) {
            upload.check_start().await?;
        }
        let visit = &mut self.exchange.visit;
        visit.permit = visit.target.gate.try_acquire(self.preference);
        if visit.permit.is_none() {
            Box::pin(self.wait()).await?;
        }

        let repeatable = self.head.parts.method.is_idempotent();
        let mut reuse = if repeatable { Reuse::Any } else { Reuse::Recent };
        let mut setbacks = 0;
        loop {
            let error = match self.attempt(reuse).await {
                Ok(response) => return Ok(response),
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Send(error)) => error,
            };
            self.head.restore();
            let intact = self.exchange.upload.as_ref().is_none_or(Upload::can_restart);
            let maybe_processed = &mut self.exchange.visit.maybe_processed;
            match error {
                SendError::Stale(_) if intact && repeatable && !*maybe_processed => {
                    *maybe_processed = true;
                    reuse = Reuse::Never;
                }
                SendError::Unreachable(_) | SendError::Exhausted(_) if intact => {
                    Box::pin(self.go_back(&error, setbacks)).await?;
                }
                SendError::NotTaken(_) if intact && setbacks < MAX_REFUSALS => {
                    Box::pin(self.go_back(&error, setbacks)).await?;
                }
                SendError::Tls(_) => {
                    self.exchange.blame_pod(&error);
                    return Err(Failure::PodTls);
                }
                error => return Err(self.exchange.blame_pod(&error)),
            }
            setbacks += 1;
        }
    }

    async fn attempt(&mut self, mut reuse: Reuse) -> Result<Response<()>, Setback> {
        let visit = &self.exchange.visit;
        let endpoint = visit.permit.as_ref().ok_or(Failure::PodFailed)?.endpoint();
        let mut pool_key = self.destination.pool_key(endpoint, visit.target.trust().await?)?;
        // Only HTTP/1.1 has upgrades, and servers that offer them speak it beside h2c.
        if self.head.hop.upgrade.is_some() {
            pool_key.protocol = Protocol::Http1;
        }
        let pinned = visit.client.logins.connection_to(&pool_key).filter(|_| reuse != Reuse::Never);
        let has_credentials = login::has_credentials(&self.head.parts.headers);
        match pool_key.protocol {
            // Other clients may have streams on any HTTP/2 connection that is in the pool.
            Protocol::H2c if has_credentials => reuse = Reuse::Never,
            Protocol::H2c => pool_key.owner = visit.client.own_connections(&self.head),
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
        if login::has_challenge(response.headers()) {
            self.exchange.pin(&pool_key);
        }
        Ok(self.exchange.accept(response, &self.head)?)
    }

    /// Takes a request that was not processed to another pod, or back to its place in the queue.
    async fn go_back(&mut self, error: &SendError, setbacks: u32) -> Result<(), Failure> {
        let visit = &self.exchange.visit;
        tracing::debug!(revision = %visit.target.id, pod = visit.pod(), "trying again: {error}");
        match (error, &visit.permit) {
            // A port that only one route uses does not take the pod out of service.
            (SendError::Unreachable(_), Some(permit))
                if self.destination.uses_main_port(permit.endpoint()) =>
            {
                permit.exclude_pod();
            }
            _ if setbacks > 1 => {
                tokio::time::sleep(Duration::from_millis(1 << setbacks.min(8))).await;
            }
            _ => {}
        }
        if visit.arrived.elapsed() >= visit.target.hold.timeout.0 {
            return Err(Failure::HoldTimeout);
        }
        self.wait().await
    }

    /// Waits for a permit. The wait comes out of a gRPC call's deadline.
    async fn wait(&mut self) -> Result<(), Failure> {
        self.head.compact();
        let Exchange { visit, upload, .. } = &mut *self.exchange;
        let deadline = grpc::timeout(&self.head.parts).map(|left| visit.released + left);
        let (detours, gate, arrived) =
            (visit.detours().cloned(), visit.target.gate.clone(), visit.arrived);
        // No other App or page can stand in for the pod that the client is logged in to.
        let detours = detours.filter(|_| !matches!(self.preference, Some(Preference::Pod(_))));
        let detour = detours.as_ref().map(|detours| detours.due(&gate, &self.head, arrived));
        let waited = tokio::select! {
            biased;
            waited = hold::wait(visit, upload.as_ref(), self.preference, deadline) => waited,
            Some(failure) = OptionFuture::from(detour) => Err(failure),
        };
        visit.released = Instant::now();
        if let Some(deadline) = deadline {
            grpc::set_timeout(&mut self.head.parts.headers, deadline - visit.released);
        }
        // Reading ahead has told the client to go on.
        self.head.expects &= upload.as_ref().is_some_and(Upload::is_untouched);
        waited
    }
}
