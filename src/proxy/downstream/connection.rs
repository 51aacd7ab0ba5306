//! The task of one client connection: the TLS handshake, and the choice of HTTP/1 or HTTP/2.

use std::io;
use std::pin::pin;
use std::rc::Rc;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::socket::Socket;
use super::{http1, http2};
use crate::proxy::request::ConnectionContext;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub async fn serve(context: &Rc<ConnectionContext>, tcp: TcpStream, tls: &TlsAcceptor) {
    // The boxes keep the task of an idle HTTP/1 connection small.
    let serving = pin!(async {
        match Box::pin(handshake(context, tcp, tls)).await {
            Ok(socket) if socket.unread.starts_with(HTTP2_PREFACE) => {
                Box::pin(http2::serve(context, socket)).await;
            }
            Ok(socket) => http1::serve(context, socket).await,
            Err(error) => tracing::debug!("a connection ended before its first request: {error}"),
        }
    });
    context.activity.supervise(serving).await;
}

/// Does the TLS handshake, if any, and reads enough to tell the protocol.
async fn handshake(
    context: &Rc<ConnectionContext>,
    tcp: TcpStream,
    tls: &TlsAcceptor,
) -> io::Result<Socket> {
    let mut stream = match context.forwarding.client.tls {
        true => Either::Right(Box::new(Box::pin(tls.accept(tcp)).await?.into())),
        false => Either::Left(tcp),
    };
    let mut first = BytesMut::with_capacity(2048);
    while first.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&first) {
        if stream.read_buf(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(Socket { stream, unread: first.freeze(), context: context.clone() })
}
