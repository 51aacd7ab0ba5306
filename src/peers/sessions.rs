//! The two ends of a session: the leader's, which calls, and the member's, which answers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::PeerGroup;
use super::channel::{self, ChannelError};
use super::tls::Credentials;
use crate::shares::{Name, SESSION_TIMEOUT};
use crate::sync::{Task, spawn_scoped};

const REDIAL: Duration = Duration::from_millis(200);
/// Connections that have yet to show a certificate. A new one pushes out the oldest.
const STRANGERS: usize = 64;
/// A member that has just started or ended cannot be reached for a moment, which is no news.
const PATIENCE: Duration = Duration::from_secs(5);

/// The leader's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub epoch: u64,
    pub from: Name,
    /// Pods take over each other's addresses.
    pub to: Name,
}

/// Answers every call that comes to `listener`.
pub(super) async fn answer(
    peer_group: PeerGroup,
    credentials: Rc<Credentials>,
    listener: TcpListener,
) {
    let mut strangers = VecDeque::new();
    loop {
        let Ok((tcp, from)) = listener.accept().await else {
            sleep(REDIAL).await;
            continue;
        };
        let (peer_group, credentials) = (peer_group.clone(), credentials.clone());
        strangers.truncate(STRANGERS - 1);
        strangers.push_front(spawn_scoped(async move {
            if let Err(error) = greet(peer_group, &credentials, tcp).await {
                debug!(%from, "refused a connection on the peer port: {error}");
            }
        }));
        // A burst must not push out callers before they have had a turn.
        tokio::task::yield_now().await;
    }
}

async fn greet(
    peer_group: PeerGroup,
    credentials: &Credentials,
    tcp: TcpStream,
) -> Result<(), ChannelError> {
    tcp.set_nodelay(true)?;
    let stream = timeout(SESSION_TIMEOUT, credentials.accept(tcp)).await??;
    let (mut incoming, mut outgoing) = channel::open(stream);
    let Hello { epoch, from, to } = incoming.receive().await?;
    let session = peer_group.with(|replica| {
        (*replica.name() == to).then(|| replica.accept_session(Instant::now(), epoch, &from))?
    });
    let session = session.ok_or(ChannelError::Closed)?;
    info!(leader = %from, epoch, "following");
    spawn_local(async move {
        let hear = |message| {
            peer_group.with(|replica| replica.receive_from_leader(Instant::now(), session, message))
        };
        let end = tokio::select! {
            end = incoming.each(hear) => end,
            end = outgoing.pump(peer_group.stirred(), || peer_group.replica().messages_for_leader(session)) => end,
        };
        debug!(leader = %from, "the session ended: {end}");
        peer_group.with(|replica| replica.close_session(session));
        peer_group.wake_election();
    });
    Ok(())
}

/// Keeps calling one member during one term, until it is dropped.
pub(super) struct Dialer {
    pub address: SocketAddr,
    in_session: Rc<Cell<bool>>,
    _task: Task,
}

impl Dialer {
    pub fn start(
        peer_group: PeerGroup,
        credentials: Rc<Credentials>,
        call: Hello,
        address: SocketAddr,
    ) -> Self {
        let in_session = Rc::new(Cell::new(false));
        let line = Line { peer_group, credentials, call, address, in_session: in_session.clone() };
        Self { address, in_session, _task: spawn_scoped(line.run()) }
    }

    /// While it is, it may be dropped only along with its term.
    pub fn is_in_session(&self) -> bool {
        self.in_session.get()
    }
}

struct Line {
    peer_group: PeerGroup,
    credentials: Rc<Credentials>,
    call: Hello,
    address: SocketAddr,
    in_session: Rc<Cell<bool>>,
}

impl Line {
    async fn run(self) {
        let (term, member) = (self.call.epoch, &self.call.to);
        let mut complain_at = Some(Instant::now() + PATIENCE);
        while self.peer_group.replica().leader_epoch() == Some(term) {
            let Err(error) = self.converse().await;
            self.peer_group.with(|replica| replica.disconnect(term, member));
            if self.in_session.replace(false) {
                debug!(%member, "the session ended: {error}");
                complain_at = Some(Instant::now() + PATIENCE);
                self.peer_group.wake_election();
            } else if complain_at.take_if(|at| Instant::now() >= *at).is_some() {
                warn!(
                    %member,
                    "cannot reach this replica at {}: {error}; check that replicas may connect to \
                     each other's --peers port, and that they have the same certificates",
                    self.address
                );
            }
            sleep(REDIAL).await;
        }
    }

    async fn converse(&self) -> Result<std::convert::Infallible, ChannelError> {
        let (peer_group, term, member) = (&self.peer_group, self.call.epoch, &self.call.to);
        let connect = async {
            let tcp = TcpStream::connect(self.address).await?;
            tcp.set_nodelay(true)?;
            self.credentials.connect(tcp).await
        };
        let (mut incoming, mut outgoing) = channel::open(timeout(SESSION_TIMEOUT, connect).await??);
        outgoing.send(&[&self.call]).await?;
        peer_group.with(|replica| replica.connect(term, member));
        let hear = |message| {
            self.in_session.set(true);
            peer_group
                .with(|replica| replica.receive_from_member(Instant::now(), term, member, message));
        };
        Err(tokio::select! {
            end = incoming.each(hear) => end,
            end = outgoing.pump(peer_group.stirred(), || peer_group.replica().messages_for_member(term, member)) => end,
        })
    }
}
