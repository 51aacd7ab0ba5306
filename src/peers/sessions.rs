//! The two ends of a session. The leader connects, and the member accepts.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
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

/// This pause does not back off, because a new leader grants nothing until it has reached everyone.
const RETRY_PERIOD: Duration = Duration::from_millis(200);
/// At most this many connections may be in their handshake. A new one closes the oldest.
const MAX_HANDSHAKES: usize = 64;
/// A member that has just started or ended is unreachable for a moment, which deserves no warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// The leader's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub epoch: u64,
    pub from: Name,
    /// The member checks this name, because a pod may have taken over another's address.
    pub to: Name,
}

pub(super) async fn accept(group: PeerGroup, credentials: Rc<Credentials>, listener: TcpListener) {
    let mut handshakes = VecDeque::new();
    loop {
        let Ok((tcp, from)) = listener.accept().await else {
            sleep(RETRY_PERIOD).await;
            continue;
        };
        let (group, credentials) = (group.clone(), credentials.clone());
        handshakes.truncate(MAX_HANDSHAKES - 1);
        handshakes.push_front(spawn_scoped(async move {
            if let Err(error) = follow(group, &credentials, tcp).await {
                debug!(%from, "refused a connection on the peer port: {error}");
            }
        }));
        // A burst of connections must not close a handshake before its task has run.
        tokio::task::yield_now().await;
    }
}

/// Completes the handshake, and starts the member's end of a session in a task of its own.
async fn follow(group: PeerGroup, tls: &Credentials, tcp: TcpStream) -> Result<(), ChannelError> {
    tcp.set_nodelay(true)?;
    let mut halves = channel::open(timeout(SESSION_TIMEOUT, tls.accept(tcp)).await??);
    let Hello { epoch, from, to } = halves.0.receive().await?;
    if *group.replica().name() != to {
        return Err(ChannelError::Closed);
    }
    let session = group.with(|replica| replica.accept_session(Instant::now(), epoch, &from));
    let session = session.ok_or(ChannelError::Closed)?;
    info!(leader = %from, epoch, "following");
    spawn_local(async move {
        let receive = |message| {
            group.with(|replica| replica.receive_from_leader(Instant::now(), session, message));
        };
        let take = || group.replica().messages_for_leader(session);
        let Err(end) = channel::exchange(halves, &group.0.changed, receive, take).await;
        debug!(leader = %from, "the session ended: {end}");
        group.with(|replica| replica.close_session(session));
        group.0.wake_election.notify_one();
    });
    Ok(())
}

/// Keeps the leader connected to one member during one epoch.
pub(super) struct Dialer {
    pub address: SocketAddr,
    /// While this is true, the dialer may be stopped only if this replica stops leading too.
    pub in_session: Cell<bool>,
    hello: Hello,
}

impl Dialer {
    pub fn start(
        group: PeerGroup,
        tls: Rc<Credentials>,
        hello: Hello,
        address: SocketAddr,
    ) -> (Rc<Self>, Task) {
        let dialer = Rc::new(Self { address, in_session: Cell::new(false), hello });
        (dialer.clone(), spawn_scoped(async move { dialer.run(&group, &tls).await }))
    }

    async fn run(&self, group: &PeerGroup, tls: &Credentials) {
        let (epoch, member) = (self.hello.epoch, &self.hello.to);
        let mut warn_at = Some(Instant::now() + WARN_AFTER);
        while group.replica().leader_epoch() == Some(epoch) {
            let Err(error) = self.lead(group, tls).await;
            group.with(|replica| replica.disconnect(epoch, member));
            if self.in_session.replace(false) {
                debug!(%member, "the session ended: {error}");
                warn_at = Some(Instant::now() + WARN_AFTER);
                group.0.wake_election.notify_one();
            } else if warn_at.take_if(|at| Instant::now() >= *at).is_some() {
                warn!(
                    %member,
                    "cannot reach this replica at {}: {error}; check that replicas may connect to \
                     each other's --peers port, and that they have the same certificates",
                    self.address
                );
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Runs the leader's end of one session.
    async fn lead(&self, group: &PeerGroup, tls: &Credentials) -> Result<Infallible, ChannelError> {
        let (epoch, member) = (self.hello.epoch, &self.hello.to);
        let connect = async {
            let tcp = TcpStream::connect(self.address).await?;
            tcp.set_nodelay(true)?;
            tls.connect(tcp).await
        };
        let mut halves = channel::open(timeout(SESSION_TIMEOUT, connect).await??);
        halves.1.send(&[&self.hello]).await?;
        group.with(|replica| replica.connect(epoch, member));
        let receive = |message| {
            self.in_session.set(true);
            group.with(|leader| leader.receive_from_member(Instant::now(), epoch, member, message));
        };
        let take = || group.replica().messages_for_member(epoch, member);
        channel::exchange(halves, &group.0.changed, receive, take).await
    }
}
