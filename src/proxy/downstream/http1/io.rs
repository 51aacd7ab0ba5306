//! Watches the bytes between requests, where hyper tells nothing.
//!
//! That gives the time at which a head began, the head as it was sent, and the chance to replace
//! hyper's bare answer to a malformed one with an answer that says who is speaking and why.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Session;
use super::framing::FramingTracker;
use crate::proxy::downstream::socket::Socket;
use crate::proxy::request::context::DownstreamConnection;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Anything written now is hyper's own.
    Between,
    Asked,
    Answered,
}

/// Where the connection is in its current request.
pub(crate) struct Http1State {
    pub client: Rc<DownstreamConnection>,
    phase: Cell<Phase>,
    framing: RefCell<FramingTracker>,
    /// The current request is waiting for the answer before it to be written.
    awaits_flush: Cell<bool>,
    /// hyper's error does not tell this from too many headers, but its answer does.
    pub target_too_long: Cell<bool>,
}

impl Http1State {
    pub fn new(client: Rc<DownstreamConnection>) -> Self {
        Self {
            client,
            phase: Cell::new(Phase::Between),
            framing: RefCell::default(),
            awaits_flush: Cell::new(false),
            target_too_long: Cell::new(false),
        }
    }

    /// Takes and gives the same as [`Framing::begin`].
    pub fn begin(&self, length: Option<u64>) -> bool {
        self.phase.set(Phase::Asked);
        self.client.head_since.set(None);
        self.framing.borrow_mut().begin(length)
    }

    /// Waits until the socket has taken all that hyper has buffered. It must be awaited on the
    /// connection's own task, which the flush wakes.
    pub async fn flushed(&self) {
        poll_fn(|_| {
            self.awaits_flush.set(self.client.blocked.get());
            if self.awaits_flush.get() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    pub fn answered(&self) {
        self.phase.set(Phase::Answered);
    }
}

pub(crate) struct Http1Io {
    pub socket: Socket,
    pub session: Rc<Session>,
}

impl AsyncRead for Http1Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(cx, buf);
        let turn = &self.session.turn;
        let (mut framing, since) = (turn.framing.borrow_mut(), &turn.client.head_since);
        if read.is_ready() {
            framing.read(&buf.filled()[before..]);
        } else if turn.phase.get() == Phase::Between
            && since.get().is_none()
            && !framing.ahead().trim_ascii_start().is_empty()
        {
            since.set(Some(Instant::now()));
        }
        read
    }
}

impl AsyncWrite for Http1Io {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let turn = &self.session.turn;
        if turn.phase.get() == Phase::Between {
            turn.target_too_long.set(bufs.iter().any(|buf| buf.starts_with(b"HTTP/1.1 414")));
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        if self.session.is_last.get()
            && turn.phase.get() == Phase::Answered
            && turn.client.is_vacant()
        {
            return self.socket.poll_write_last(cx, bufs);
        }
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        // hyper flushes only once its own buffer is empty, so an answer that has ended is all out.
        let turn = &self.session.turn;
        if turn.phase.get() == Phase::Answered && turn.client.is_vacant() {
            turn.phase.set(Phase::Between);
        }
        if turn.awaits_flush.take() {
            cx.waker().wake_by_ref();
        }
        // While hyper has bytes from behind a request it does not read, and so misses a close.
        if turn.phase.get() == Phase::Asked && !turn.framing.borrow().ahead().is_empty() {
            self.socket.watch_for_close(cx)?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
