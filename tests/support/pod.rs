//! Pods inside the test, which do exactly what it says.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::{Body, BoxError, full, until, within_deadline};

type Script = Arc<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send + Sync>;

/// A loopback port that stays this pod's whether it listens or not. Displays as its address.
pub struct Pod {
    pub address: SocketAddr,
    _reservation: TcpSocket,
    script: Script,
    accepting: Mutex<JoinSet<()>>,
    conversations: Arc<Mutex<JoinSet<()>>>,
    exchanges: tokio::sync::Mutex<mpsc::UnboundedReceiver<Exchange>>,
    requests: Arc<AtomicUsize>,
}

impl Pod {
    /// Speaks HTTP/1.1 and h2c, and leaves each request for the test to take with [`Self::next`].
    pub fn start() -> Self {
        let pod = Self::closed();
        pod.listen();
        pod
    }

    /// Like [`Self::start`], but refuses connections until [`Self::listen`].
    pub fn closed() -> Self {
        let (sender, exchanges) = mpsc::unbounded_channel();
        let pod = Self::http(move |request| {
            let (answer, response) = oneshot::channel();
            let _ = sender.send(Exchange { request, answer });
            async { Ok(response.await?) }
        });
        Self { exchanges: exchanges.into(), ..pod }
    }

    /// Speaks HTTP/1.1 and h2c, and answers each request with `handler`.
    pub fn serving<F>(handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let pod = Self::http(move |request| {
            let response = handler(request);
            async { Ok(response.await) }
        });
        pod.listen();
        pod
    }

    /// Hands each connection to `script`. That includes wakegate's probes, which send nothing.
    pub fn raw<F>(script: impl Fn(TcpStream) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let pod = Self::new(Arc::new(move |stream| Box::pin(script(stream))), Arc::default());
        pod.listen();
        pod
    }

    pub fn listen(&self) {
        let listener = bound(self.address).listen(10_000).unwrap();
        let (script, conversations) = (self.script.clone(), self.conversations.clone());
        self.accepting.lock().unwrap().spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                let _ = stream.set_nodelay(true);
                conversations.lock().unwrap().spawn(script(stream));
            }
        });
    }

    /// Refuses new connections, and keeps the open ones.
    pub async fn stop_listening(&self) {
        let mut accepting = std::mem::take(&mut *self.accepting.lock().unwrap());
        accepting.shutdown().await;
        // A child that another test is starting has a copy of the listener until it runs its program.
        until("the port to close", async || TcpStream::connect(self.address).await.is_err()).await;
    }

    /// Refuses new connections, and cuts the open ones.
    pub async fn close(&self) {
        self.stop_listening().await;
        let mut conversations = std::mem::take(&mut *self.conversations.lock().unwrap());
        conversations.shutdown().await;
    }

    /// The next request, in order of arrival.
    pub async fn next(&self) -> Exchange {
        let mut exchanges = self.exchanges.lock().await;
        let next = within_deadline("a request at the pod", exchanges.recv()).await;
        next.expect("this pod answers by itself")
    }

    /// How many requests have arrived so far. A raw pod does not count.
    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    fn http<F>(handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
    {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let service = Arc::new(service_fn(move |request| {
            counter.fetch_add(1, SeqCst);
            handler(request)
        }));
        let script: Script = Arc::new(move |stream| {
            let service = service.clone();
            Box::pin(async move {
                let builder = auto::Builder::new(TokioExecutor::new());
                let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
            })
        });
        Self::new(script, requests)
    }

    fn new(script: Script, requests: Arc<AtomicUsize>) -> Self {
        let reservation = bound(([127, 0, 0, 1], 0).into());
        Self {
            address: reservation.local_addr().unwrap(),
            _reservation: reservation,
            script,
            accepting: Mutex::default(),
            conversations: Arc::default(),
            exchanges: mpsc::unbounded_channel().1.into(),
            requests,
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

fn bound(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

/// A request that waits at a pod. Dropping it breaks off without an answer.
pub struct Exchange {
    pub request: Request<Incoming>,
    pub answer: oneshot::Sender<Response<Body>>,
}

impl Exchange {
    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    /// Reads the request's body to its end.
    pub async fn body(&mut self) -> Bytes {
        let body = within_deadline("the request's body", self.request.body_mut().collect()).await;
        body.unwrap().to_bytes()
    }

    /// Waits until wakegate has given the request up.
    pub async fn abandoned(&mut self) {
        within_deadline("the request to be given up", self.answer.closed()).await;
    }

    /// Answers with 200.
    pub fn reply(self, body: impl Into<Bytes>) {
        self.respond(Response::new(full(body)));
    }

    /// Gives the request back, so that its body can still be read.
    pub fn respond(self, response: Response<Body>) -> Request<Incoming> {
        let _ = self.answer.send(response);
        self.request
    }
}
