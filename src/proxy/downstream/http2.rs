//! Serving HTTP/2.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Either;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::{Request, Response, StatusCode};
use hyper::body::Body;
use tokio::sync::Semaphore;
use tokio::task::{spawn_local, yield_now};

use super::socket::Socket;
use super::workers::Mode;
use crate::proxy::request::context::DownstreamConnection;
use crate::proxy::request::response::ResponseBody;
use crate::proxy::request::{headers, route};
use crate::upstream::{
    BufferedIo, Http2Body, MAX_FRAME, MAX_HEADER_BYTES, MAX_QUEUED, PipeError, STREAM_WINDOW,
    WindowBudget, WindowShare, pipe, yield_poll,
};

/// An ingress in front puts many held requests on one connection.
const MAX_STREAMS: u32 = 1024;
/// How many of a connection's streams begin, or are cancelled, before other connections get a turn.
/// Either can open or close a connection to a pod, and one packet can ask for a thousand.
const MIN_BATCH: usize = 4;
/// Longer turns put more frames in each write. A client earns them by waiting for its answers.
const MAX_BATCH: usize = 64;

/// What the streams of one connection share.
struct Session {
    window_budget: Rc<WindowBudget>,
    batch_size: Cell<usize>,
    cancelling: Semaphore,
}

pub(crate) async fn serve(client: &Rc<DownstreamConnection>, socket: Socket) {
    let socket = BufferedIo::new(socket);
    if let Err(error) = socket.drive(accept_all(client, socket.clone())).await {
        tracing::debug!("an HTTP/2 connection ended: {error}");
    }
}

async fn accept_all(
    client: &Rc<DownstreamConnection>,
    socket: BufferedIo<Socket>,
) -> Result<(), h2::Error> {
    let window_budget = WindowBudget::downstream();
    let mut connection = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_frame_size(MAX_FRAME)
        .max_send_buffer_size(MAX_QUEUED)
        .initial_window_size(window_budget.window)
        // Room for every stream to be full, so that a held one never stalls the others.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        // An ingress may cancel all of its requests at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_concurrent_reset_streams(MAX_STREAMS as usize)
        .handshake::<_, Bytes>(socket.clone())
        .await?;
    client.head_since.set(None);
    client.is_http2.set(true);

    let (mut used, mut leaving, mut has_more) = (false, false, false);
    let session = Rc::new(Session {
        window_budget,
        batch_size: Cell::new(MIN_BATCH),
        cancelling: Semaphore::new(MIN_BATCH),
    });
    poll_fn(|cx| {
        // A stream that was reset counts against no limit while it waits to be cancelled.
        if Rc::strong_count(&session) > 2 * MAX_STREAMS as usize {
            return yield_poll(cx);
        }
        if std::mem::take(&mut has_more) {
            socket.read_no_more();
        }
        for _ in 0..session.batch_size.get() {
            let mode = client.mode();
            if !leaving && (mode == Mode::Closing || mode == Mode::Reconnecting && used) {
                leaving = true;
                connection.graceful_shutdown();
                client.touch(Instant::now());
            }
            let Poll::Ready(accepted) = connection.poll_accept(cx) else {
                client.has_streams.set(connection.has_streams());
                return Poll::Pending;
            };
            let Some((request, responder)) = accepted.transpose()? else {
                return Poll::Ready(Ok(()));
            };
            used = true;
            spawn_local(respond(client, session.clone(), request, responder));
        }
        has_more = true;
        yield_poll(cx)
    })
    .await
}

fn respond(
    client: &Rc<DownstreamConnection>,
    session: Rc<Session>,
    mut request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
) -> impl Future<Output = Result<(), PipeError>> + use<> {
    let expects_continue = headers::take_expect_continue(request.headers_mut());
    let request =
        request.map(|stream| Http2Body::body(stream, WindowShare::new(&session.window_budget)));
    let mut answer = route::answer(client, request, None);
    async move {
        if expects_continue && matches!(answer, Either::Right(_)) {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            responder.send_informational(go_on)?;
        }
        // The reset comes first, so that a request that is cancelled already goes nowhere.
        let response = poll_fn(|cx| match responder.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => answer.poll_unpin(cx).map(Some),
        });
        let Some((head, mut body)) = response.await.map(Response::into_parts) else {
            session.batch_size.update(|count| (count / 2).max(MIN_BATCH));
            let _turn = Box::pin(session.cancelling.acquire()).await;
            drop((answer, responder));
            yield_now().await;
            return Err(PipeError);
        };
        drop(answer);
        session.batch_size.update(|count| (count + 1).min(MAX_BATCH));
        let empty = body.is_end_stream();
        let mut stream = responder.send_response(Response::from_parts(head, ()), empty)?;
        if empty { Ok(()) } else { pipe(&mut body, &mut stream, ResponseBody::poll_stalled).await }
    }
}
