//! A body as it arrives, from a client or a pod, over either protocol.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{FlowControl, RecvStream};
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::driver::Driver;
use super::window::ReceiveWindow;

pub enum IncomingBody {
    Empty,
    Http1(Incoming),
    /// A pod's HTTP/1 response comes with the connection that has to be polled for it.
    Driven(Incoming, Rc<Driver>),
    Http2(Http2Body),
}

/// A body that can be sent to a pod.
pub trait OutgoingBody: Body<Data = Bytes, Error = BodyError> + Unpin + 'static {}
impl<B: Body<Data = Bytes, Error = BodyError> + Unpin + 'static> OutgoingBody for B {}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("{}", with_cause(.0))]
    Http1(#[from] hyper::Error),
    #[error(transparent)]
    Http2(#[from] h2::Error),
    /// wakegate ended it.
    #[error("cut off")]
    Cut,
}

/// hyper's own message leaves out the cause, such as the I/O error.
pub(super) fn with_cause(error: &hyper::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl BodyError {
    /// Whether TCP reset the connection, as it does when the peer closes with bytes unread.
    pub fn is_connection_reset(&self) -> bool {
        let io = match self {
            Self::Http1(error) => {
                error.source().and_then(|cause| cause.downcast_ref::<io::Error>())
            }
            Self::Http2(error) => error.get_io(),
            Self::Cut => None,
        };
        io.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionReset)
    }

    /// Returns the code with which to reset the stream that this body was feeding.
    pub fn reason(&self) -> h2::Reason {
        match self {
            Self::Http2(error) if error.is_reset() && error.is_remote() => match error.reason() {
                // If passed on, these would claim that all is well, or that nothing was processed.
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

impl IncomingBody {
    pub fn http2(stream: RecvStream, window: ReceiveWindow) -> Self {
        let has_ended = stream.is_end_stream();
        Self::Http2(Http2Body { stream, window, has_ended })
    }

    /// Has h2 drop the rest of the body as it arrives. The stream is not reset while the returned
    /// handle lives.
    pub fn discard(self) -> Option<FlowControl> {
        match self {
            Self::Http2(mut body) => Some(body.stream.flow_control().clone()),
            _ => None,
        }
    }

    pub fn window(&mut self) -> Option<&mut ReceiveWindow> {
        match self {
            Self::Http2(body) => Some(&mut body.window),
            _ => None,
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
            Self::Http2(body) => body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Http1(body) | Self::Driven(body, _) => body.is_end_stream(),
            Self::Http2(body) => body.has_ended,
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

pub struct Http2Body {
    stream: RecvStream,
    window: ReceiveWindow,
    /// This is cached at each read, because asking the stream takes a lock.
    has_ended: bool,
}

impl Http2Body {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        // The latest chunk counts against the window until the reader asks for more.
        self.window.refill(&mut self.stream)?;
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            let trailers = ready!(self.stream.poll_trailers(cx)?);
            self.has_ended = true;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        self.has_ended = self.stream.is_end_stream();
        self.window.on_data(data.len());
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}
