//! A body that arrives on an HTTP/2 stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use hyper::body::Frame;

use super::window_budget::WindowShare;
use super::{BodyError, IncomingBody};

pub struct Http2Body {
    stream: RecvStream,
    share: WindowShare,
    /// What has been read and still counts against the window: the latest chunk, until the reader
    /// asks for more, and what is withheld.
    unreleased: usize,
    /// As of the latest read. Asking the stream takes a lock.
    pub(super) has_ended: bool,
}

impl Http2Body {
    pub fn body(stream: RecvStream, mut share: WindowShare) -> IncomingBody {
        let has_ended = stream.is_end_stream();
        share.set_behind(!has_ended);
        IncomingBody::Http2(Self { stream, share, unreleased: 0, has_ended })
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.share.set_behind(false);
        if self.unreleased > 0 {
            let freed = self.unreleased.saturating_sub(self.share.withheld());
            self.stream.flow_control().release_capacity(freed)?;
            self.unreleased -= freed;
        }
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            let trailers = ready!(self.stream.poll_trailers(cx)?);
            self.has_ended = true;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        self.has_ended = self.stream.is_end_stream();
        self.share.set_behind(!self.has_ended);
        self.unreleased += data.len();
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}
