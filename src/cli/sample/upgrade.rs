//! The sample app's side of an upgraded connection, which echoes.

use futures_util::StreamExt;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{HeaderMap, HeaderValue, Request};
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::state::InFlight;

pub struct Tunnel {
    upgrade: OnUpgrade,
    protocol: HeaderValue,
    websocket_key: Option<HeaderValue>,
    /// A drain lasts until this is dropped.
    stop: watch::Receiver<()>,
}

impl Tunnel {
    pub fn requested_by(
        request: &mut Request<Incoming>,
        stop: &watch::Receiver<()>,
    ) -> Option<Self> {
        // An offer of h2c comes with an ordinary request, which wants an ordinary response.
        let protocol = request.headers().get(UPGRADE).filter(|name| *name != "h2c")?.clone();
        let websocket_key = request.headers().get(SEC_WEBSOCKET_KEY).cloned();
        let upgrade = hyper::upgrade::on(request);
        Some(Self { upgrade, protocol, websocket_key, stop: stop.clone() })
    }

    /// Starts the echo, and returns the headers of the 101.
    pub fn accept(self, open: InFlight) -> HeaderMap {
        let Self { upgrade, protocol, websocket_key, stop } = self;
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
        let accept = websocket_key.and_then(|key| derive_accept_key(key.as_bytes()).parse().ok());
        let websocket = accept.is_some();
        headers.extend(accept.map(|accept: HeaderValue| (SEC_WEBSOCKET_ACCEPT, accept)));
        tokio::spawn(async move {
            match upgrade.await.map(TokioIo::new) {
                Ok(stream) if websocket => echo_messages(stream).await,
                Ok(stream) => echo_bytes(stream).await,
                Err(_) => {}
            }
            drop((open, stop));
        });
        headers
    }
}

async fn echo_messages(stream: TokioIo<Upgraded>) {
    let config = WebSocketConfig::default().read_buffer_size(16 << 10);
    let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    let (sink, messages) = socket.split();
    // The library answers pings and closes by itself.
    let data = messages.filter(|message| {
        std::future::ready(message.as_ref().map_or(true, |m| m.is_text() || m.is_binary()))
    });
    let _ = data.forward(sink).await;
}

async fn echo_bytes(stream: TokioIo<Upgraded>) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let _ = tokio::io::copy(&mut reader, &mut writer).await;
}
