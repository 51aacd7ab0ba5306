//! Sends a body on an HTTP/2 stream, no faster than the peer takes it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::SendStream;

use super::body::OutgoingBody;
use super::header_values::detach_values;

/// The stream was reset, by the peer or because the body failed.
#[derive(Debug)]
pub struct PipeError;

impl From<h2::Error> for PipeError {
    fn from(_: h2::Error) -> Self {
        Self
    }
}

/// A last chunk up to this size is queued without asking for room first.
const SMALL: usize = 16 << 10;

/// While the peer takes nothing, `poll_give_up` is polled in place of the body.
pub async fn pipe<B: OutgoingBody>(
    body: &mut B,
    stream: &mut SendStream<Bytes>,
    mut poll_give_up: impl FnMut(&mut B, &mut Context<'_>) -> Poll<()>,
) -> Result<(), PipeError> {
    loop {
        let next = poll_fn(|cx| match Pin::new(&mut *body).poll_frame(cx) {
            Poll::Ready(frame) => Poll::Ready(Ok(frame)),
            Poll::Pending => stream.poll_reset(cx).map(|_| Err(PipeError)),
        });
        let mut data = match next.await?.map(|frame| frame.map(hyper::body::Frame::into_data)) {
            Some(Ok(Ok(data))) => data,
            Some(Ok(Err(trailers))) => {
                let mut trailers = trailers.into_trailers().unwrap_or_default();
                detach_values(&mut trailers);
                return Ok(stream.send_trailers(trailers)?);
            }
            Some(Err(error)) => {
                stream.send_reset(error.reason());
                return Err(PipeError);
            }
            None => return Ok(stream.send_data(Bytes::new(), true)?),
        };
        let last = body.is_end_stream();
        // What has no room stays here, so that its source is held back.
        while data.len() > if last { SMALL } else { 0 } {
            stream.reserve_capacity(data.len());
            let room = poll_fn(|cx| match poll_room(stream, cx) {
                Poll::Pending => poll_give_up(body, cx).map(|()| Err(PipeError)),
                ready => ready,
            });
            let room = room.await.inspect_err(|_| stream.send_reset(h2::Reason::CANCEL))?;
            if room >= data.len() {
                break;
            }
            stream.send_data(data.split_to(room), false)?;
        }
        stream.send_data(data, last)?;
        if last {
            return Ok(());
        }
    }
}

fn poll_room(
    stream: &mut SendStream<Bytes>,
    cx: &mut Context<'_>,
) -> Poll<Result<usize, PipeError>> {
    loop {
        match stream.capacity() {
            0 => ready!(stream.poll_capacity(cx)).ok_or(PipeError)??,
            room => return Poll::Ready(Ok(room)),
        };
    }
}
