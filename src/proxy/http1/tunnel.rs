//! The bytes that follow a switch of protocols, such as a WebSocket's.

use hyper_util::rt::TokioIo;

use super::relay::copy_bidirectional;
use crate::gate::Outcome;
use crate::proxy::client::DownstreamConnection;
use crate::proxy::exchange::Exchange;
use crate::proxy::socket::Socket;

/// A request whose pod has agreed to switch. It is in flight until this is dropped.
pub(in crate::proxy) struct Tunnel(pub Box<Exchange>);

impl Tunnel {
    pub(super) async fn run(mut self, client: &DownstreamConnection, mut socket: Socket) {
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
