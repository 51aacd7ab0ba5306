//! A request's body as one attempt sends it.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::{Request, StatusCode};
use hyper::body::{Body, Frame};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{ReplayBody, State, UploadProgress};
use crate::proxy::memory;
use crate::upstream::BodyError;

/// The body is sent after this long even without a `100 Continue`, which some pods never send.
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ReplayReader {
    /// This has the body and the number of the attempt, or is `None` for a request without a body.
    body: Option<(Rc<RefCell<State>>, u32)>,
    continue_wait: Option<LocalBoxFuture<'static, ()>>,
}

impl ReplayBody {
    /// Reads the body from its start. Earlier readers fail from now on.
    pub fn reader(&self) -> ReplayReader {
        let state = &mut *self.0.borrow_mut();
        state.attempt += 1;
        state.buffer.rewind();
        state.count_buffer();
        state.progress = UploadProgress { done: state.is_drained(), ..UploadProgress::default() };
        ReplayReader { body: Some((self.0.clone(), state.attempt)), continue_wait: None }
    }
}

impl State {
    fn is_drained(&self) -> bool {
        self.source.is_none()
            && self.buffer.unsent() == 0
            && self.trailers.is_none()
            && self.failure.is_none()
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(account) = &self.account {
            ready!(self.meter.poll_room(account, cx));
        }
        let data = match self.buffer.take() {
            Some(data) => Some(data),
            None => {
                self.progress.awaits_client = true;
                ready!(self.poll_source(cx))
            }
        };
        let progress = &mut self.progress;
        (progress.awaits_client, progress.last_sent) = (false, Some(Instant::now()));
        if let (Some(data), Some(account)) = (data, &self.account) {
            progress.sent += data.len() as u64;
            self.progress.done = self.is_drained();
            self.buffer.record_sent(&data, memory::replay_limit(account));
            let data = self.meter.pass_on(account, data);
            self.count_buffer();
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        if self.failure.is_some() {
            return Poll::Ready(Some(Err(BodyError::Cut)));
        }
        let trailers = if progress.done { None } else { self.trailers.clone() };
        progress.done = true;
        Poll::Ready(trailers.map(Frame::trailers).map(Ok))
    }
}

impl ReplayReader {
    /// Holds the body back until the pod asks for it. The first read is what tells the client to go
    /// on, so a pod can refuse an upload before it has begun.
    pub fn await_continue(request: &mut Request<Self>) {
        let asked = Arc::new(Notify::new());
        let ask = asked.clone();
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                ask.notify_one();
            }
        });
        let wait = async move { _ = tokio::time::timeout(CONTINUE_WAIT, asked.notified()).await };
        request.body_mut().continue_wait = Some(wait.boxed_local());
    }
}

impl Body for ReplayReader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(continue_wait) = &mut self.continue_wait {
            ready!(continue_wait.poll_unpin(cx));
            self.continue_wait = None;
        }
        let Some((state, attempt)) = &self.body else { return Poll::Ready(None) };
        let mut state = state.borrow_mut();
        if state.attempt != *attempt {
            return Poll::Ready(Some(Err(BodyError::Cut)));
        }
        state.poll_next(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|(state, attempt)| {
            let state = state.borrow();
            state.attempt == *attempt && state.progress.done
        })
    }
}

impl Drop for ReplayReader {
    /// hyper stops reading at the declared length, which may be before HTTP/2 says that it ends.
    fn drop(&mut self) {
        if let Some((state, attempt)) = &self.body {
            let mut state = state.borrow_mut();
            state.progress.done |= state.attempt == *attempt;
        }
    }
}
