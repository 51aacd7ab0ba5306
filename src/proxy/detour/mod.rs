//! What a request can get in place of a long wait: the waiting page, or another App's answer.

mod page;

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response};
use tokio::time::{sleep, sleep_until, timeout};

use super::call::Call;
use super::destination::{Choice, Destination, Target};
use super::failure::{Asker, Failure};
use super::head::Head;
use super::hold;
use super::reply::Reply;
use crate::app::{App, Route};
use crate::gate::{Availability, Gate, Outcome, Refusal};
use page::Page;

/// How often a navigation that waits for a permit makes sure that there are still pods to wait for.
const RECHECK: Duration = Duration::from_millis(500);
/// Time for a permit to come from another replica, which happens only for a request that is held.
const HANDOVER: Duration = Duration::from_millis(100);
/// The page's question is answered within this, before a proxy in front gives up on it.
const LONGEST_POLL: Duration = Duration::from_secs(10);

/// Those of one App.
pub struct Detours {
    page: Option<Page>,
    fallback_after: Option<Duration>,
    fallback: ArcSwapOption<Destination>,
}

impl Detours {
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
    pub(super) async fn due(&self, gate: &Gate, head: &Head, arrived: Instant) -> Failure {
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
            if gate.is_divided() {
                sleep_until((arrived + HANDOVER).into()).await;
            }
        };
        tokio::select! {
            biased;
            () = fallback => Failure::HoldTimeout,
            () = page => Failure::Starting,
        }
    }

    fn page_for(&self, head: &Head) -> Option<&Page> {
        self.page.as_ref().filter(|_| page::is_navigation(head))
    }
}

impl Call {
    /// For an App that has detours.
    pub(super) async fn answer_or_divert(mut self: Box<Self>, asker: Asker) -> Response<Reply> {
        // A poll has other headers than its navigation, and may be on a route that does not wake.
        let detours = self.exchange.visit.target.detours.as_ref();
        if detours.is_some_and(|detours| detours.page.is_some()) && page::is_poll(&self.head) {
            return Box::pin(self.poll(asker)).await;
        }
        match self.deliver().await {
            Err(failure) => Box::pin(self.divert(failure, asker)).await,
            delivered => self.conclude(delivered, asker),
        }
    }

    /// A poll is held like any request, and so is demand, but it never reaches a pod: the address
    /// that it names may be good for one use only.
    async fn poll(mut self: Box<Self>, asker: Asker) -> Response<Reply> {
        let visit = &mut self.exchange.visit;
        if !visit.client.admit(&visit.target.id.app) {
            return self.conclude(Err(Failure::Crowded), asker);
        }
        if visit.target.gate.availability() != Availability::Serving {
            let _the_gate_tells = timeout(LONGEST_POLL, hold::wait(visit, None, None, None)).await;
            visit.permit = None;
        }
        let response = page::poll_answer(visit.target.gate.availability());
        self.end_with(Outcome::WaitingPage, response)
    }

    /// Answers a request that has met with `failure`, by a detour if there is one for it.
    async fn divert(self: Box<Self>, failure: Failure, asker: Asker) -> Response<Reply> {
        use Failure::{HoldTimeout, Refused, Starting};
        let (visit, failed) = (&self.exchange.visit, failure == Refused(Refusal::FailedStart));
        let had_no_pod = failed || matches!(failure, Starting | HoldTimeout);
        let Some(detours) = visit.detours().filter(|_| had_no_pod).cloned() else {
            return self.conclude(Err(failure), asker);
        };
        let gate = &visit.target.gate;
        gate.call_for_pods(Instant::now());

        if let Some(fallback) = detours.fallback.load_full().filter(|_| failure != Starting)
            && let Some(choice) = visit.client.choose(&fallback, None)
        {
            let mut response = self.hand_over(fallback, choice).run(asker).await;
            // It bears this App's address, and must not be kept as this App's answer.
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            return response;
        }
        let is_overloaded = failure == HoldTimeout && gate.availability() == Availability::Serving;
        let Some(page) = detours.page_for(&self.head).filter(|_| !is_overloaded) else {
            return self.conclude(Err(failure), asker);
        };
        let (shown, availability) = if failed {
            (failure, Availability::Failed)
        } else {
            (Starting, Availability::Unready)
        };
        let mut response = shown.to_response(asker);
        page.put_in(&mut response, asker, &self.head, availability);
        self.end_with(shown.outcome(), response)
    }

    /// The same request, with all of its body, as a call on another App.
    fn hand_over(self, destination: Arc<Destination>, choice: Choice) -> Box<Self> {
        let Self { head, mut exchange, .. } = self;
        let (upload, visit) = (exchange.upload.take(), &mut exchange.visit);
        let mut call = Self::new(&visit.client, head, destination, choice, None, upload);
        visit.outcome = Some(Outcome::Fallback);
        call.exchange.visit.note = visit.note.take();
        call
    }
}
