//! Serving HTTP/1.

mod copy;
mod framing;
mod io;
mod tunnel;

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture};
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::socket::Socket;
use super::workers::Mode;
use crate::proxy::request::context::DownstreamConnection;
use crate::proxy::request::failure::{Failure, ResponseFormat};
use crate::proxy::request::response::ResponseBody;
use crate::proxy::request::route;
use crate::telemetry::RequestTelemetry;
use crate::upstream::{IncomingBody, MAX_HEADER_BYTES, MAX_HEADERS};
use io::{Http1Io, Http1State};
pub(crate) use tunnel::Tunnel;

/// How long to go on reading from a client that is still sending. Closing with bytes unread resets
/// the connection, which can destroy the answer on its way.
const LINGER: Duration = Duration::from_secs(10);

/// What the requests on one connection leave for its end.
struct Session {
    turn: Http1State,
    had_body: Cell<bool>,
    /// The client has asked for the connection to close after this request.
    is_last: Cell<bool>,
    tunnel: Cell<Option<Tunnel>>,
}

pub(crate) async fn serve(client: &Rc<DownstreamConnection>, socket: Socket) {
    let (had_body, is_last, tunnel) = Default::default();
    let session =
        Rc::new(Session { turn: Http1State::new(client.clone()), had_body, is_last, tunnel });
    let service = service_fn(|request| respond(&session, request));
    let mut connection = Builder::new()
        // The client's supervisor keeps that time.
        .header_read_timeout(None)
        .max_buf_size(MAX_HEADER_BYTES)
        .max_header_size(MAX_HEADER_BYTES)
        .max_headers(MAX_HEADERS)
        .serve_connection(TokioIo::new(Http1Io { socket, session: session.clone() }), service);
    let ended = poll_fn(|cx| connection.poll_without_shutdown(cx)).await;
    let (mut socket, unread) = {
        let parts = connection.into_parts();
        (parts.io.into_inner().socket, parts.read_buf)
    };

    match (ended, session.tunnel.take()) {
        (Ok(()), Some(tunnel)) => {
            socket.unread = [&unread[..], &socket.unread].concat().into();
            Box::pin(tunnel.run(client, socket)).await;
        }
        (Ok(()), None) => Box::pin(close(socket, None, session.had_body.get())).await,
        (Err(error), _) if error.is_parse() => {
            let failure = match error.is_parse_too_large() {
                true if session.turn.target_too_long.get() => Failure::TargetTooLong,
                true => Failure::HeadersTooLarge,
                false => Failure::Malformed("the request is not valid HTTP"),
            };
            let note = RequestTelemetry::begin(|| client.origin.caller(), None);
            route::unrouted(client, failure, &failure.to_response(ResponseFormat::default()), note);
            Box::pin(close(socket, Some(failure), true)).await;
        }
        (Err(_), _) if client.is_http10.get() => client.cut(),
        (Err(_), _) => {}
    }
}

fn respond(
    session: &Rc<Session>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> + Unpin + use<> {
    let ambiguous_length = session.turn.begin(request.body().size_hint().exact());
    session.had_body.set(!request.body().is_end_stream());
    session.turn.client.is_http10.set(request.version() == Version::HTTP_10);

    session.is_last.set(request.headers().get(CONNECTION).is_some_and(|value| value == "close"));
    let fault = ambiguous_length.then_some("both Content-Length and Transfer-Encoding are set");
    let request = request.map(IncomingBody::Http1);
    let answer = if session.turn.client.blocked.get() {
        // The end of the answer before is still unsent, and stays under its own App's timeout.
        let session = session.clone();
        Either::Right(Box::pin(async move {
            session.turn.flushed().await;
            route::answer(&session.turn.client, request, fault).await
        }) as LocalBoxFuture<'static, _>)
    } else {
        route::answer(&session.turn.client, request, fault)
    };
    let session = session.clone();
    answer.map(move |mut response| {
        session.turn.answered();
        if let Some(tunnel) = response.body_mut().take_tunnel() {
            session.tunnel.set(Some(tunnel));
        } else if session.turn.client.mode() != Mode::Serving {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    })
}

async fn close(mut socket: Socket, error_response: Option<Failure>, linger: bool) {
    let closing = async {
        if let Some(failure) = error_response {
            socket.write_all(failure.to_http1().as_bytes()).await?;
        }
        socket.shutdown().await?;
        if linger {
            timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await??;
        }
        std::io::Result::Ok(())
    };
    // The client may well have left first.
    _ = closing.await;
}
