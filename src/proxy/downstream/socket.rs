//! A client's socket: its handshake, the choice of protocol, and a note of all that moves on it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
#[cfg(target_os = "linux")]
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::{http1, http2};
use crate::proxy::request::context::DownstreamConnection;
use crate::upstream::{Stream, poll_write_coalesced};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(crate) async fn serve(client: Rc<DownstreamConnection>, tcp: TcpStream) {
    let serving = pin!(async {
        match Box::pin(open(&client, tcp)).await {
            Ok(socket) if socket.unread.starts_with(HTTP2_PREFACE) => {
                Box::pin(http2::serve(&client, socket)).await;
            }
            Ok(socket) => http1::serve(&client, socket).await,
            Err(error) => tracing::debug!("a connection ended before its first request: {error}"),
        }
    });
    client.supervise(serving).await;
}

/// Does the TLS handshake, if any, and reads enough to tell the protocol.
async fn open(client: &Rc<DownstreamConnection>, tcp: TcpStream) -> io::Result<Socket> {
    let mut stream = match client.origin.tls {
        true => {
            let handshake = Box::pin(client.worker.shared.tls.accept(tcp));
            Either::Right(Box::new(handshake.await?.into()))
        }
        false => Either::Left(tcp),
    };
    let mut first = BytesMut::with_capacity(2048);
    while first.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&first) {
        if stream.read_buf(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(Socket { stream, unread: first.freeze(), client: client.clone() })
}

pub(crate) struct Socket {
    stream: Stream,
    /// Read from the stream, and to be read again.
    pub unread: Bytes,
    client: Rc<DownstreamConnection>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.client.needs_reset() {
            let tcp = match &self.stream {
                Either::Left(tcp) => tcp,
                Either::Right(tls) => tls.get_ref().0,
            };
            // It fails only on a socket that is broken already.
            _ = tcp.set_zero_linger();
        }
    }
}

impl Socket {
    /// Reads ahead a little, and fails if that finds the end of the connection.
    pub fn watch_for_close(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        const AHEAD: usize = 16 << 10;
        let mut room = [MaybeUninit::uninit(); AHEAD];
        while self.unread.len() < AHEAD {
            let mut more = ReadBuf::uninit(&mut room);
            if Pin::new(&mut self.stream).poll_read(cx, &mut more)?.is_pending() {
                break;
            }
            if more.filled().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.unread = [&self.unread, more.filled()].concat().into();
        }
        Ok(())
    }

    /// Writes the last bytes of the connection, and has them wait for its close: one packet can
    /// then carry both.
    pub fn poll_write_last(
        &mut self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        #[cfg(target_os = "linux")]
        if let Either::Left(tcp) = &self.stream {
            let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
            if let Ok(count) = sendmsg(tcp, bufs, &mut SendAncillaryBuffer::default(), flags) {
                return self.note_write(Poll::Ready(Ok(count)));
            }
        }
        Pin::new(self).poll_write_vectored(cx, bufs)
    }

    fn note<T>(&self, written: Poll<T>) -> Poll<T> {
        self.client.blocked.set(written.is_pending());
        written
    }

    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let written = ready!(self.note(written));
        self.client.moved.set(true);
        Poll::Ready(written)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        } else {
            let count = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread[..count]);
            self.unread.advance(count);
            if self.unread.is_empty() {
                // Frees the buffer.
                self.unread = Bytes::new();
            }
        }
        self.client.moved.set(true);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = poll_write_coalesced(&mut self.stream, cx, bufs);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.note(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
