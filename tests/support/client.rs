//! HTTP/1.1 and h2c clients.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::HOST;
use http::{HeaderMap, Request, Response, StatusCode, request};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Sleep, sleep};

use super::{DEADLINE, within_deadline};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

/// A body that is fed frame by frame, and ends when the sender is dropped.
pub fn channel() -> (mpsc::UnboundedSender<Frame<Bytes>>, Body) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    let frames = futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx).map(|f| f.map(Ok)));
    (sender, StreamBody::new(frames).boxed_unsync())
}

/// A request not sent yet. Await it for its [`Reply`], on a connection of its own.
#[must_use]
pub struct Call {
    address: SocketAddr,
    host: String,
    target: String,
    head: request::Builder,
    body: Body,
    h2c: bool,
}

impl Call {
    pub fn get(address: SocketAddr, target: &str) -> Self {
        let (host, target) = (address.to_string(), target.into());
        Self { address, host, target, head: Request::builder(), body: full(""), h2c: false }
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    pub fn method(self, method: &str) -> Self {
        Self { head: self.head.method(method), ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        self.stream(full(bytes))
    }

    pub fn stream(self, body: Body) -> Self {
        Self { body, ..self }
    }

    pub fn h2c(self) -> Self {
        Self { h2c: true, ..self }
    }

    /// Sends it in the background.
    pub fn spawn(self) -> Pending {
        Pending::spawn(async {
            let mut connection = Connection::connect(self.address, self.h2c).await?;
            let response = connection.open(self).await?;
            drop(connection);
            Reply::read(response).await
        })
    }

    /// Gives the answer as soon as it begins, for reading its body bit by bit or upgrading.
    pub async fn open(self) -> Result<Response<Incoming>, BoxError> {
        let mut connection = Connection::connect(self.address, self.h2c).await?;
        within_deadline("an answer", connection.open(self)).await
    }

    fn request(self, h2c: bool) -> Request<Body> {
        let head = if h2c {
            self.head.uri(format!("http://{}{}", self.host, self.target))
        } else {
            self.head.uri(self.target).header(HOST, self.host)
        };
        head.body(self.body).unwrap()
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = Pending;

    fn into_future(self) -> Pending {
        self.spawn()
    }
}

/// One connection, for requests that must share it.
pub enum Connection {
    Http1(http1::SendRequest<Body>),
    H2c(http2::SendRequest<Body>),
}

impl Connection {
    pub async fn http1(address: SocketAddr) -> Self {
        Self::connect(address, false).await.unwrap()
    }

    pub async fn h2c(address: SocketAddr) -> Self {
        Self::connect(address, true).await.unwrap()
    }

    /// Sends in the background. Over HTTP/1.1, it first waits for the last answer to end.
    pub async fn send(&mut self, call: Call) -> Pending {
        let response = self.begin(call).await;
        Pending::spawn(async { Reply::read(response.await?).await })
    }

    pub async fn open(&mut self, call: Call) -> Result<Response<Incoming>, BoxError> {
        Ok(self.begin(call).await.await?)
    }

    async fn begin(&mut self, call: Call) -> BoxFuture<'static, hyper::Result<Response<Incoming>>> {
        match self {
            Self::Http1(sender) => {
                // A closed connection shows in the answer.
                let _ = sender.ready().await;
                Box::pin(sender.send_request(call.request(false)))
            }
            Self::H2c(sender) => Box::pin(sender.send_request(call.request(true))),
        }
    }

    async fn connect(address: SocketAddr, h2c: bool) -> Result<Self, BoxError> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let io = TokioIo::new(stream);
        Ok(if h2c {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Self::H2c(sender)
        } else {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection.with_upgrades());
            Self::Http1(sender)
        })
    }
}

/// A request on its way. Await it for its [`Reply`]; drop it to hang up. Its deadline runs only
/// from when it is awaited, since a test may keep it held through slow steps.
#[must_use]
pub struct Pending(JoinHandle<Result<Reply, BoxError>>, Option<Pin<Box<Sleep>>>);

impl Pending {
    fn spawn(reply: impl Future<Output = Result<Reply, BoxError>> + Send + 'static) -> Self {
        Self(tokio::spawn(reply), None)
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// For a request that may break, where awaiting it would fail the test.
    pub async fn result(mut self) -> Result<Reply, BoxError> {
        within_deadline("a whole answer", &mut self.0).await.unwrap()
    }
}

impl Future for Pending {
    type Output = Reply;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        let deadline = self.1.get_or_insert_with(|| Box::pin(sleep(DEADLINE)));
        assert!(deadline.as_mut().poll(cx).is_pending(), "waited in vain for a whole answer");
        Pin::new(&mut self.0).poll(cx).map(|reply| reply.unwrap().expect("the request broke"))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        Ok(Self { status: head.status, headers: head.headers, body: body.to_bytes(), trailers })
    }

    /// Asserts that the status is 200.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{self:?}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The header's first value. It must be there.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let Some(value) = self.headers.get(name) else { panic!("no {name} in {self:?}") };
        value.to_str().unwrap()
    }
}
