//! The body of an answer: a pod's, or one that wakegate has made.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::finish_abandoned;
use super::send::UpstreamRequest;
use crate::proxy::downstream::http1::Tunnel;
use crate::upstream::BodyError;

#[derive(Default)]
pub(crate) struct ResponseBody {
    own: Option<Bytes>,
    /// Its request is in flight for as long as this is here.
    exchange: Option<Box<UpstreamRequest>>,
    /// Reported one poll late, so that what came before it is sent first.
    error: Option<BodyError>,
}

impl ResponseBody {
    pub fn own(body: Bytes) -> Self {
        Self { own: Some(body), exchange: None, error: None }
    }

    pub fn from_pod(exchange: Box<UpstreamRequest>) -> Self {
        Self { own: None, exchange: Some(exchange).filter(|e| !e.has_ended()), error: None }
    }

    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        self.exchange.take_if(|exchange| exchange.upgrade.is_some()).map(Tunnel)
    }

    /// For a caller that is not reading: ready once no byte has gone either way for too long.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.exchange.as_mut().map_or(Poll::Pending, |exchange| exchange.poll_stalled(cx, true))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let Some(exchange) = &mut self.exchange else {
            return Poll::Ready(self.own.take().map(Frame::data).map(Ok));
        };
        match ready!(exchange.poll_body(cx)) {
            Some(Err(error)) => {
                self.error = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.own.is_none()
            && self.error.is_none()
            && self.exchange.as_ref().is_none_or(|e| e.is_complete())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.exchange {
            Some(exchange) => exchange.size_hint(),
            None => SizeHint::with_exact(self.own.as_ref().map_or(0, |own| own.len() as u64)),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let to_finish =
            |e: &mut Box<UpstreamRequest>| e.guard.target.finish_abandoned && !e.has_ended();
        if let Some(exchange) = self.exchange.take_if(to_finish) {
            finish_abandoned::drain(exchange);
        }
    }
}
