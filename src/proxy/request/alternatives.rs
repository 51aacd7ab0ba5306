//! What a request can get in place of a long wait: the waiting page, or another App's answer.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response};
use tokio::time::{sleep, sleep_until, timeout};

use super::destination::{Destination, Selection, Target};
use super::failure::{Failure, ResponseFormat};
use super::head::RequestHead;
use super::response::ResponseBody;
use super::retry::ProxyRequest;
use super::waiting_page::{self, Page};
use crate::app::{App, Route};
use crate::gate::{Availability, Gate, Outcome, Refusal};
use crate::proxy::hold;

/// How often a navigation that waits for a permit makes sure that there are still pods to wait for.
const RECHECK: Duration = Duration::from_millis(500);
/// Time for a permit to come from another replica, which happens only for a request that is held.
const HANDOVER: Duration = Duration::from_millis(100);
/// The page's question is answered within this, before a proxy in front gives up on it.
const LONGEST_POLL: Duration = Duration::from_secs(10);

/// Those of one App.
pub struct Alternatives {
    page: Option<Page>,
    fallback_after: Option<Duration>,
    fallback: ArcSwapOption<Destination>,
}

impl Alternatives {
    /// `None` for an App that has neither.
    pub fn new(app: &App) -> Option<Arc<Self>> {
        let (page, fallback) = (app.spec.waiting_page.as_deref(), app.spec.fallback.as_ref());
        (page.is_some() || fallback.is_some()).then(|| {
            Arc::new(Self {
                page: page.map(Page::new),
                fallback_after: fallback.and_then(|fallback| Some(fallback.after?.0)),
                fallback: ArcSwapOption::empty(),
            })
        })
    }

    /// Names the fallback App, while it exists. Its targets must have no detours of their own, so
    /// that no request takes two.
    pub fn fall_back_to(&self, other: Option<(&App, Vec<Arc<Target>>)>) {
        let to = other.map(|(app, targets)| Destination::new(app, &Route::default(), &targets));
        self.fallback.store(to.filter(|to| to.target(None).is_some()));
    }

    /// Ends when a request that has been waiting since `arrived` is to stop, with what
    /// [`Call::divert`] then acts on.
    pub(crate) async fn due(&self, gate: &Gate, head: &RequestHead, arrived: Instant) -> Failure {
        let page = async {
            let Some(page) = self.page_for(head) else { return pending().await };
            sleep_until((arrived + page.after).into()).await;
            while gate.availability() == Availability::Serving {
                sleep(RECHECK).await;
            }
        };
        let fallback = async {
            let after = self.fallback_after.filter(|_| self.fallback.load().is_some());
            let Some(after) = after else { return pending().await };
            sleep_until((arrived + after).into()).await;
            if gate.is_limit_shared() {
                sleep_until((arrived + HANDOVER).into()).await;
            }
        };
        tokio::select! {
            biased;
            () = fallback => Failure::HoldTimeout,
            () = page => Failure::Starting,
        }
    }

    fn page_for(&self, head: &RequestHead) -> Option<&Page> {
        self.page.as_ref().filter(|_| waiting_page::is_navigation(head))
    }
}

impl ProxyRequest {
    /// For an App that has detours.
    pub(crate) async fn answer_or_divert(
        mut self: Box<Self>,
        format: ResponseFormat,
    ) -> Response<ResponseBody> {
        // A poll has other headers than its navigation, and may be on a route that does not wake.
        let alternatives = self.exchange.guard.target.alternatives.as_ref();
        if alternatives.is_some_and(|alternatives| alternatives.page.is_some())
            && waiting_page::is_poll(&self.head)
        {
            return Box::pin(self.poll(format)).await;
        }
        match self.deliver().await {
            Err(failure) => Box::pin(self.divert(failure, format)).await,
            delivered => self.conclude(delivered, format),
        }
    }

    /// A poll is held like any request, and so is demand, but it never reaches a pod: the address
    /// that it names may be good for one use only.
    async fn poll(mut self: Box<Self>, format: ResponseFormat) -> Response<ResponseBody> {
        let guard = &mut self.exchange.guard;
        if !guard.client.admit(&guard.target.id.app) {
            return self.conclude(Err(Failure::TooManyConnections), format);
        }
        if guard.target.gate.availability() != Availability::Serving {
            let _the_gate_tells = timeout(LONGEST_POLL, hold::wait(guard, None, None, None)).await;
            guard.permit = None;
        }
        let response = waiting_page::poll_response(guard.target.gate.availability());
        self.end_with(Outcome::WaitingPage, response)
    }

    /// Answers a request that has met with `failure`, by a detour if there is one for it.
    async fn divert(
        self: Box<Self>,
        failure: Failure,
        format: ResponseFormat,
    ) -> Response<ResponseBody> {
        use Failure::{HoldTimeout, Refused, Starting};
        let (guard, failed) = (&self.exchange.guard, failure == Refused(Refusal::FailedStart));
        let had_no_pod = failed || matches!(failure, Starting | HoldTimeout);
        let Some(alternatives) = guard.alternatives().filter(|_| had_no_pod).cloned() else {
            return self.conclude(Err(failure), format);
        };
        let gate = &guard.target.gate;
        gate.request_wake(Instant::now());

        if let Some(fallback) = alternatives.fallback.load_full().filter(|_| failure != Starting)
            && let Some(selection) = guard.client.choose(&fallback, None)
        {
            let mut response = self.hand_over(fallback, selection).run(format).await;
            // It bears this App's address, and must not be kept as this App's answer.
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            return response;
        }
        let is_overloaded = failure == HoldTimeout && gate.availability() == Availability::Serving;
        let Some(page) = alternatives.page_for(&self.head).filter(|_| !is_overloaded) else {
            return self.conclude(Err(failure), format);
        };
        let (shown, availability) = if failed {
            (failure, Availability::Failed)
        } else {
            (Starting, Availability::Unready)
        };
        let mut response = shown.to_response(format);
        page.set_as_body(&mut response, format, &self.head, availability);
        self.end_with(shown.outcome(), response)
    }

    /// The same request, with all of its body, as a call on another App.
    fn hand_over(self, destination: Arc<Destination>, selection: Selection) -> Box<Self> {
        let Self { head, mut exchange, .. } = self;
        let (upload, guard) = (exchange.upload.take(), &mut exchange.guard);
        let mut call = Self::new(&guard.client, head, destination, selection, None, upload);
        guard.outcome = Some(Outcome::Fallback);
        call.exchange.guard.note = guard.note.take();
        call
    }
}
