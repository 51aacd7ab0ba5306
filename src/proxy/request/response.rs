//! The body of a response, which is either a pod's or a local reply's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::finish_abandoned;
use super::send::UpstreamRequest;
use crate::upstream::BodyError;

pub struct ResponseBody {
    local: Option<Bytes>,
    /// The request counts as in flight for as long as this is here.
    upstream: Option<Box<UpstreamRequest>>,
    /// An error is reported one poll late, so that the data before it is sent first.
    error: Option<BodyError>,
}

impl ResponseBody {
    pub(super) fn local(body: Bytes) -> Self {
        Self { local: Some(body).filter(|body| !body.is_empty()), upstream: None, error: None }
    }

    pub(super) fn from_pod(upstream: Box<UpstreamRequest>) -> Self {
        Self { local: None, upstream: (!upstream.has_ended()).then_some(upstream), error: None }
    }

    /// Takes the request out if its pod has agreed to switch protocols.
    pub fn take_upgraded(&mut self) -> Option<Box<UpstreamRequest>> {
        self.upstream.take_if(|upstream| upstream.is_upgraded())
    }

    /// The caller polls this while the client takes nothing. It is ready once the stream must end.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.upstream.as_mut().map_or(Poll::Pending, |upstream| upstream.poll_stalled(cx, true))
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
        let Some(upstream) = &mut self.upstream else {
            return Poll::Ready(self.local.take().map(Frame::data).map(Ok));
        };
        match ready!(upstream.poll_body(cx)) {
            Some(Err(error)) => {
                self.error = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.local.is_none()
            && self.error.is_none()
            && self.upstream.as_ref().is_none_or(|upstream| upstream.is_complete())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.upstream {
            Some(upstream) => upstream.size_hint(),
            None => SizeHint::with_exact(self.local.as_ref().map_or(0, |body| body.len() as u64)),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some(upstream) = self.upstream.take()
            && upstream.guard.target.finish_abandoned
            && !upstream.has_ended()
        {
            finish_abandoned::drain(upstream);
        }
    }
}
