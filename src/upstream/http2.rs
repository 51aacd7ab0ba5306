//! One HTTP/2 connection to a pod, shared by many requests.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use h2::client::{Builder, SendRequest};
use http::{HeaderMap, Request, Response, StatusCode};
use tokio::task::spawn_local;

use super::body::OutgoingBody;
use super::connect::Dialed;
use super::dial_limiter::DialPermit;
use super::pressure::pod_window;
use super::{
    BodyError, BufferedIo, IncomingBody, MAX_FRAME, MAX_HEADER_BYTES, MAX_QUEUED, MIN_WINDOW,
    ReceiveWindow, STREAM_WINDOW, SendError, pipe,
};
use crate::sync::{Task, spawn_scoped};

type SendResult = Result<Response<IncomingBody>, SendError>;

/// Beyond this, or the pod's own limit, another connection is opened.
const MAX_STREAMS: usize = 256;

/// It closes once it is dropped and its streams have ended.
pub(super) struct Connection {
    sender: RefCell<SendRequest<Bytes>>,
    reused: Cell<bool>,
    /// Each stream begins with this window.
    window: u32,
}

impl Connection {
    pub async fn open(socket: Dialed, mut permit: DialPermit) -> Result<Self, SendError> {
        let failed = |error: h2::Error| match error.is_io() || error.is_remote() {
            true => SendError::NotTaken(error.into()),
            false => SendError::Broken(error.into()),
        };
        let (io, window) = (BufferedIo::new(socket.stream), pod_window());
        // The clone keeps the socket open until its registration has been dropped.
        let registered = (socket.registration, io.clone());
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEADER_BYTES as u32)
            .initial_window_size(window)
            // There is room for every stream's window, so that no slow client stalls the others.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .data_frame_budget(1 << 30)
            .max_concurrent_reset_streams(4 * MAX_STREAMS)
            .max_frame_size(MAX_FRAME)
            .max_send_buffer_size(MAX_QUEUED)
            .handshake(io.clone())
            .await
            .map_err(failed)?;
        // The pod's settings come before its answer to a ping. Without its stream limit, requests
        // could queue unseen inside the connection.
        if let Some(mut pings) = connection.ping_pong() {
            match io.drive(select(&mut connection, pin!(pings.ping(h2::Ping::opaque())))).await {
                Either::Left((ended, _)) => {
                    return Err(ended.map_or_else(failed, |()| SendError::NotTaken(BodyError::Cut)));
                }
                Either::Right((pong, _)) => pong.map_err(failed)?,
            };
        }
        permit.end_dial();
        spawn_local(async move {
            // Its errors reach its streams.
            _ = io.drive(connection).await;
            drop((registered, permit));
        });
        Ok(Self { sender: RefCell::new(sender), reused: Cell::new(false), window })
    }

    /// Whether it takes new streams: it has not failed, nor been told to go away.
    pub fn is_open(&self) -> bool {
        let ready = self.sender.borrow_mut().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_)))
    }

    pub fn takes_extended_connect(&self) -> bool {
        self.sender.borrow().is_extended_connect_protocol_enabled()
    }

    /// This is 0 while new streams need another window than this connection gives.
    pub fn max_streams(&self) -> usize {
        let wanted = pod_window();
        if self.window > wanted || self.window == MIN_WINDOW && wanted > MIN_WINDOW {
            return 0;
        }
        self.sender.borrow().current_max_send_streams().clamp(1, MAX_STREAMS)
    }

    /// Starts a request. The returned task, if any, sends the rest of its body.
    pub fn send<B: OutgoingBody, H: Fn(HeaderMap)>(
        &self,
        request: Request<B>,
        on_hints: Option<H>,
    ) -> Result<(impl Future<Output = SendResult> + use<B, H>, Option<Task>), SendError> {
        let (head, mut body) = request.into_parts();
        let empty = body.is_end_stream();
        // A handle can have only one stream waiting to open, so each request takes its own.
        let mut sender = self.sender.borrow().clone();
        let (mut response, mut stream) = sender
            .send_request(Request::from_parts(head, ()), empty)
            .map_err(|error| SendError::NotTaken(error.into()))?;
        // A failure resets the stream, which is how the request learns of it.
        let sending = (!empty).then(|| {
            Box::pin(async move { _ = pipe(&mut body, &mut stream, |_, _| Poll::Pending).await })
        });
        // A small body has mostly come with its head, and needs no task.
        let upload = sending.and_then(|mut sending| {
            (&mut sending).now_or_never().is_none().then(|| spawn_scoped(sending))
        });
        let (reused, window) = (self.reused.replace(true), ReceiveWindow::for_pod(self.window));
        let response = async move {
            while let Some(on_hints) = &on_hints
                && let Some(interim) = poll_fn(|cx| response.poll_informational(cx)).await
            {
                let (head, ()) = interim.map_err(|error| classify(error, reused))?.into_parts();
                if head.status == StatusCode::EARLY_HINTS {
                    on_hints(head.headers);
                }
            }
            let response = response.await.map_err(|error| classify(error, reused))?;
            Ok(response.map(|stream| IncomingBody::http2(stream, window)))
        };
        Ok((response, upload))
    }
}

fn classify(error: h2::Error, reused: bool) -> SendError {
    // h2 gives a pod's GOAWAY only to the streams above its last one.
    let refused = error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
    if error.is_remote() && refused {
        SendError::NotTaken(error.into())
    } else if error.is_io() {
        SendError::Closed { cause: error.into(), reused }
    } else {
        SendError::Broken(error.into())
    }
}
