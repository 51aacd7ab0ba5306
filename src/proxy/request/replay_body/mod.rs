//! A request's body is read ahead while the request is held, and streamed once it is released.
//! What was sent is kept for a while, so that a retry can replay it.

mod buffer;
mod reader;

use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use hyper::body::Body;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::failure::Failure;
use crate::proxy::budget::{Account, Reservation};
use crate::proxy::memory::{BodyMeter, LazyCharge};
use crate::upstream::{BodyError, IncomingBody, MemoryPressure};
use buffer::ReplayBuffer;
pub use reader::ReplayReader;

/// Up to this much of a chunked body is checked before a pod is woken for it.
const CHECKED_BYTES: u64 = 16 << 10;
/// An HTTP/2 body that is no longer wanted is still read for this long before its stream is reset.
const LINGER: Duration = Duration::from_secs(1);

pub struct ReplayBody(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    /// This is `None` once the body has ended or failed.
    source: Option<IncomingBody>,
    length: Option<u64>,
    buffer: ReplayBuffer,
    trailers: Option<HeaderMap>,
    failure: Option<Failure>,
    /// This is `None` until the request is admitted, and nothing is read before that.
    account: Option<Arc<Account>>,
    meter: BodyMeter,
    /// This pays for the unsent part of the buffer while the request is held.
    reservation: Option<Reservation>,
    /// This pays for the rest of the buffer, and for all of it once the request is released.
    charge: LazyCharge,
    /// This numbers the readers, because only the latest may read.
    attempt: u32,
    touched: bool,
    progress: UploadProgress,
}

/// How far the latest attempt has come.
#[derive(Clone, Copy, Default)]
pub struct UploadProgress {
    pub sent: u64,
    pub last_sent: Option<Instant>,
    pub done: bool,
    /// The upload is waiting for the client to send, rather than for the pod to read.
    pub awaits_client: bool,
}

impl ReplayBody {
    /// Returns `None` for a request without a body.
    pub fn new(source: IncomingBody, headers: &HeaderMap) -> Option<Self> {
        if source.is_end_stream() {
            return None;
        }
        let length = super::headers::content_length(headers);
        let mut state = State::default();
        (state.source, state.length) = (Some(source), length);
        Some(Self(Rc::new(RefCell::new(state))))
    }

    /// Counts the body's memory as that of the first App that admits it.
    pub fn charge_to(&self, account: &Arc<Account>, may_idle: bool) {
        let state = &mut *self.0.borrow_mut();
        if let (None, Some(source)) = (&state.account, &mut state.source) {
            state.meter = BodyMeter::for_upload(state.length, may_idle);
            state.meter.count_unread(account, source, false);
            state.account = Some(account.clone());
        }
    }

    /// Reads what came with the head of a chunked request, so that bad chunks are found before
    /// they wake anything or reach a pod.
    pub async fn check_first_chunks(&self) -> Result<(), Failure> {
        poll_fn(|cx| {
            let state = &mut *self.0.borrow_mut();
            if state.awaits_chunks()
                && state.buffer.unsent() < CHECKED_BYTES
                && let Poll::Ready(Some(data)) = state.poll_source(cx)
            {
                state.buffer.put(&data);
                // hyper decodes one chunk each time that its connection is polled.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(state.failure.map_or(Ok(()), Err))
        })
        .await
    }

    /// Reads what has arrived, up to `limit`. That lets HTTP/1 see a client's close, which
    /// comes behind the body.
    pub fn read_ahead(&self, cx: &mut Context<'_>, limit: u64) -> Result<(), Failure> {
        let state = &mut *self.0.borrow_mut();
        let Some(account) = state.account.clone() else { return Ok(()) };
        // Reading part of a longer body would gain nothing.
        let too_long = state.length.is_some_and(|length| length > limit);
        let mut reservation = match state.reservation.take() {
            Some(reservation) => reservation,
            None => {
                state.charge.set(&account, state.buffer.sent_cost());
                account.reserve(state.buffer.unsent())?
            }
        };
        // Where no room can be made, the rest waits at the client.
        while !too_long
            && !account.budget.is_exceeded()
            && state.buffer.unsent() <= limit
            && let Poll::Ready(Some(data)) = state.poll_source(cx)
        {
            reservation.grow(data.len() as u64)?;
            state.buffer.put(&data);
        }
        if let Some(source) = &mut state.source {
            let is_unread =
                too_long || state.buffer.unsent() > limit || account.budget.is_exceeded();
            state.meter.count_unread(&account, source, is_unread);
        }
        if let Poll::Ready(full) = reservation.poll_revoked(cx) {
            return Err(full.into());
        }
        state.reservation = Some(reservation);
        state.failure.map_or(Ok(()), Err)
    }

    /// From now on what was read ahead is on its way to a pod, and no other App can take its room.
    pub fn end_read_ahead(&self) {
        self.0.borrow_mut().count_buffer();
    }

    /// Whether more of the body may come in HTTP/1 chunks.
    pub fn awaits_chunks(&self) -> bool {
        self.0.borrow().awaits_chunks()
    }

    pub fn is_untouched(&self) -> bool {
        !self.0.borrow().touched
    }

    /// Whether all of the body can be sent again.
    pub fn can_replay(&self) -> bool {
        self.0.borrow().buffer.is_complete()
    }

    /// Frees what was kept for another attempt.
    pub fn commit(&self) {
        let state = &mut *self.0.borrow_mut();
        state.buffer.forget_sent();
        state.count_buffer();
    }

    pub fn progress(&self) -> UploadProgress {
        self.0.borrow().progress
    }

    /// Returns what went wrong on the client's side, if anything has.
    pub fn failure(&self) -> Option<Failure> {
        self.0.borrow().failure
    }
}

impl State {
    fn count_buffer(&mut self) {
        self.reservation = None;
        if let Some(account) = &self.account {
            self.charge.set(account, self.buffer.unsent() + self.buffer.sent_cost());
        }
    }

    fn awaits_chunks(&self) -> bool {
        self.length.is_none() && matches!(self.source, Some(IncomingBody::Http1(_)))
    }

    /// Reads the client's next bytes. Trailers or a failure are stored, and end the body.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        let Some(account) = &self.account else {
            // A body that cannot be counted must not pass for an empty one.
            self.failure = Some(Failure::MemoryFull);
            return Poll::Ready(None);
        };
        self.touched = true;
        let frame = ready!(self.meter.poll_frame(account, source, cx));
        let data = match frame.map(|frame| frame.map(hyper::body::Frame::into_data)) {
            Some(Ok(Ok(data))) if !source.is_end_stream() => return Poll::Ready(Some(data)),
            Some(Ok(Ok(last))) => Some(last),
            Some(Ok(Err(trailers))) => {
                self.trailers = trailers.into_trailers().ok();
                None
            }
            Some(Err(error)) => {
                self.failure = Some(classify_client_error(&error));
                None
            }
            None => None,
        };
        self.source = None;
        Poll::Ready(data)
    }
}

impl Drop for State {
    /// Some clients, such as curl 7.88, lose an early response that has a reset right behind it.
    fn drop(&mut self) {
        if let Some(mut body @ IncomingBody::Http2(_)) = self.source.take()
            && !body.is_end_stream()
        {
            // What arrives for a body waits in memory until its task runs, which is too long for
            // thousands of refused uploads.
            if MemoryPressure::on_thread() == MemoryPressure::Critical {
                let open_stream = body.discard();
                return drop(spawn_local(sleep(LINGER).map(|()| drop(open_stream))));
            }
            spawn_local(timeout(LINGER, async move {
                while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {}
            }));
        }
    }
}

fn classify_client_error(error: &BodyError) -> Failure {
    let malformed = match error {
        BodyError::Http1(error) => {
            let kind = error.source().and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput))
        }
        BodyError::Http2(error) => error.is_library(),
        BodyError::Cut => false,
    };
    if malformed {
        Failure::Malformed("the request's body is not valid")
    } else {
        Failure::Abandoned
    }
}
