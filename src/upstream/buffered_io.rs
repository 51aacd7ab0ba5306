//! Gathers what an HTTP/2 connection writes during one poll, and limits what it reads.
//!
//! h2 writes and flushes each DATA frame of more than a few hundred bytes by itself. Copying the
//! frames together costs far less than a system call, and a TLS record, for each.
//!
//! h2 also reads all that has arrived before any stream gets to pass it on.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{MemoryPressure, poll_write_all, write_limit};

const MAX_BUFFERED: usize = 128 << 10;
/// A write above this size is worth a system call of its own.
const LARGE: usize = 48 << 10;
/// Other tasks get a turn after this much is read, while the bytes are still in the CPU's cache.
const READ_PER_POLL: usize = 256 << 10;
/// With little memory left, streams are refused or slowed before much of their data is read.
const READ_PER_POLL_UNDER_PRESSURE: usize = 16 << 10;

/// Has the task polled again, once the others have run and the sockets have been checked.
pub fn yield_poll<T>(cx: &mut Context<'_>) -> Poll<T> {
    _ = pin!(tokio::task::yield_now()).poll(cx);
    Poll::Pending
}

/// A stream whose writes go out only under [`BufferedIo::drive`]. Clones share it.
pub struct BufferedIo<S>(Rc<RefCell<Inner<S>>>);

struct Inner<S> {
    stream: S,
    buffer: Vec<u8>,
    written: usize,
    unflushed: bool,
    read: usize,
    /// h2 flushes only between frames, so nothing else may be written from a write until a flush.
    in_frame: bool,
    frames: Option<Rc<FrameQueue>>,
    edit_first_write: Option<fn(&mut [u8])>,
}

/// Frames that h2 has no way to send. They go out between those that it writes.
#[derive(Default)]
pub struct FrameQueue {
    bytes: Cell<Vec<u8>>,
    connection: AtomicWaker,
}

impl FrameQueue {
    pub(super) fn push(&self, frame: &[u8]) {
        let mut bytes = self.bytes.take();
        bytes.extend_from_slice(frame);
        self.bytes.set(bytes);
        self.connection.wake();
    }
}

impl<S> Clone for BufferedIo<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> BufferedIo<S> {
    pub fn new(stream: S) -> Self {
        Self(Rc::new(RefCell::new(Inner {
            stream,
            buffer: Vec::new(),
            written: 0,
            unflushed: false,
            read: 0,
            in_frame: false,
            frames: None,
            edit_first_write: None,
        })))
    }

    /// Has `edit` change the first write before it goes out. That write must be a small one.
    pub fn edit_first_write(&self, edit: fn(&mut [u8])) {
        self.0.borrow_mut().edit_first_write = Some(edit);
    }

    pub fn frame_queue(&self) -> Rc<FrameQueue> {
        self.0.borrow_mut().frames.get_or_insert_default().clone()
    }

    /// Leaves what has arrived in the socket until the next poll.
    pub fn pause_reading(&self) {
        self.0.borrow_mut().read = READ_PER_POLL;
    }

    /// Runs the future that uses this stream, and writes after each of its polls.
    pub async fn drive<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.0.borrow_mut().read = 0;
            let outcome = future.as_mut().poll(cx);
            self.0.borrow_mut().take_frames(cx);
            // A socket that cannot be written fails its next read too, after any last responses.
            _ = self.0.borrow_mut().poll_drain(cx);
            outcome
        })
        .await
    }
}

impl<S: AsyncWrite + Unpin> Inner<S> {
    fn take_frames(&mut self, cx: &Context<'_>) {
        let Some(frames) = self.frames.as_ref().filter(|_| !self.in_frame) else { return };
        frames.connection.register(cx.waker());
        let bytes = frames.bytes.take();
        self.unflushed |= !bytes.is_empty();
        self.buffer.extend_from_slice(&bytes);
    }

    fn poll_write_out(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut rest = &self.buffer[self.written..];
        let outcome = poll_write_all(cx, Pin::new(&mut self.stream), &mut rest);
        self.written = self.buffer.len() - rest.len();
        ready!(outcome)?;
        self.buffer.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unflushed {
            ready!(self.poll_write_out(cx))?;
            // An idle connection keeps no buffer.
            self.buffer = Vec::new();
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BufferedIo<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.borrow_mut();
        let most = match MemoryPressure::on_thread() {
            MemoryPressure::Critical => READ_PER_POLL_UNDER_PRESSURE,
            _ => READ_PER_POLL,
        };
        if inner.read >= most {
            return yield_poll(cx);
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut inner.stream).poll_read(cx, buf))?;
        inner.read += buf.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BufferedIo<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.borrow_mut();
        inner.in_frame = true;
        let total = bufs.iter().map(|buf| buf.len()).sum();
        let most = MAX_BUFFERED.min(write_limit());
        let is_large = total > LARGE.min(most);
        if inner.buffer.len() + total > most || is_large {
            ready!(inner.poll_write_out(cx))?;
        }
        inner.unflushed = true;
        if is_large {
            return Pin::new(&mut inner.stream).poll_write_vectored(cx, bufs);
        }
        // Growing in small steps would copy everything again at each.
        if inner.buffer.len() + total > 8 << 10 {
            inner.buffer.reserve(most - inner.buffer.len());
        }
        bufs.iter().for_each(|buf| inner.buffer.extend_from_slice(buf));
        if let Some(edit) = inner.edit_first_write.take() {
            edit(&mut inner.buffer);
        }
        Poll::Ready(Ok(total))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().in_frame = false;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.borrow_mut();
        inner.frames = None;
        ready!(inner.poll_drain(cx))?;
        Pin::new(&mut inner.stream).poll_shutdown(cx)
    }
}
