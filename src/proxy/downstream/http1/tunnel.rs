//! The bytes that follow a switch of protocols, such as a WebSocket's.

use hyper_util::rt::TokioIo;

use super::copy::copy_bidirectional;
use crate::gate::Outcome;
use crate::proxy::downstream::socket::Socket;
use crate::proxy::request::context::DownstreamConnection;
use crate::proxy::request::send::UpstreamRequest;

/// A request whose pod has agreed to switch. It is in flight until this is dropped.
pub(crate) struct Tunnel(pub Box<UpstreamRequest>);

impl Tunnel {
    pub(crate) async fn run(mut self, client: &DownstreamConnection, mut socket: Socket) {
        let Some(upgrade) = self.0.upgrade.take() else { return };
        client.tunnelling.set(true);
        self.0.guard.outcome = Some(match upgrade.await {
            Ok(pod) => {
                // A reset is a common way to end a tunnel, and is nobody's failure.
                _ = copy_bidirectional(&mut socket, &mut TokioIo::new(pod)).await;
                Outcome::Upgraded
            }
            Err(error) => self.0.log_pod_failure(&error).outcome(),
        });
    }
}
