//! Notes whether bytes crossed an HTTP/1 connection during a request, to tell if a retry is safe.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;

/// These are atomic only because hyper hands over an upgraded stream as `Send`.
#[derive(Default)]
pub(super) struct IoFlags {
    pub wrote: AtomicBool,
    pub read: AtomicBool,
    pub upgraded: AtomicBool,
}

impl IoFlags {
    pub fn clear(&self) {
        self.wrote.store(false, Relaxed);
        self.read.store(false, Relaxed);
    }
}

pub(super) struct TrackedIo {
    pub stream: Stream,
    pub flags: Arc<IoFlags>,
}

impl AsyncRead for TrackedIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if buf.filled().len() > before {
            self.flags.read.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl TrackedIo {
    fn on_write(&self, written: io::Result<usize>) -> Poll<io::Result<usize>> {
        match written {
            // A pod may answer an upload early and close. Failing here would lose that response,
            // while the read side finds either the response or the same failure.
            Err(_) if self.flags.wrote.load(Relaxed) && !self.flags.upgraded.load(Relaxed) => {
                Poll::Pending
            }
            Err(error) => Poll::Ready(Err(error)),
            Ok(count) => {
                self.flags.wrote.store(true, Relaxed);
                Poll::Ready(Ok(count))
            }
        }
    }
}

impl AsyncWrite for TrackedIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, buf));
        self.on_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(super::poll_write_coalesced(&mut self.stream, cx, bufs));
        self.on_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
