//! A body as it arrives, from a client or a pod, over either protocol.

use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::Http2Body;
use super::driver::Driver;

#[derive(Default)]
pub enum IncomingBody {
    #[default]
    Empty,
    Http1(Incoming),
    /// A pod's answer over HTTP/1, with the connection that has to be run for it.
    Driven(Incoming, Rc<Driver>),
    Http2(Http2Body),
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("{0}{cause}", cause = .0.source().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Http1(#[from] hyper::Error),
    #[error(transparent)]
    Http2(#[from] h2::Error),
    /// wakegate ended it.
    #[error("cut off")]
    Cut,
}

impl BodyError {
    /// The code with which to reset the stream that this body was feeding.
    pub fn reason(&self) -> h2::Reason {
        match self {
            Self::Http2(error) if error.is_reset() && error.is_remote() => match error.reason() {
                // Passed on, these would claim that all is well, or that nothing was processed.
                Some(h2::Reason::NO_ERROR | h2::Reason::REFUSED_STREAM) | None => {
                    h2::Reason::INTERNAL_ERROR
                }
                Some(reason) => reason,
            },
            Self::Cut => h2::Reason::CANCEL,
            _ => h2::Reason::INTERNAL_ERROR,
        }
    }
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Empty => Poll::Ready(None),
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(BodyError::from),
            Self::Driven(body, driver) => driver
                .poll_with(cx, |cx| Pin::new(&mut *body).poll_frame(cx))
                .map_err(BodyError::from),
            Self::Http2(http2_body) => http2_body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Http1(body) | Self::Driven(body, _) => body.is_end_stream(),
            Self::Http2(http2_body) => http2_body.has_ended,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Http1(body) | Self::Driven(body, _) => body.size_hint(),
            Self::Http2(_) => SizeHint::default(),
        }
    }
}
