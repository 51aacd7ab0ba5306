//! Taking, keeping and handing over the Lease.
//!
//! No wall clock is trusted: a Lease has run out once it has been seen unchanged for its duration.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::sessions::{Dialer, Hello};
use super::tls::Credentials;
use super::{Config, PeerGroup};
use crate::cluster::{ApiError, Lease, Leases, Member, Members};
use crate::deadlines::Deadline;
use crate::shares::{LEASE, MemberStatus, Name};

/// How long after sending a renewal the leader counts on it.
const TERM: Duration = Duration::from_secs(7);
/// The pause between rounds, and that while the leader or a member is missing.
const CALM: Duration = Duration::from_secs(2);
const TROUBLED: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// A replica that is stopping gives the others this long to take a vacant Lease.
const COURTESY: Duration = Duration::from_millis(1500);
/// Kubernetes shows a container as running well within this time.
const LISTED_WITHIN: Duration = Duration::from_secs(15);
/// A round is a few calls of 5 s at most, so one that takes this long has hung.
const ROUND_LIMIT: Duration = Duration::from_secs(300);

/// What a replica that does not lead knows when it considers taking the Lease.
pub(super) struct Candidate<'a> {
    pub own: &'a str,
    pub lease: &'a Lease,
    pub unchanged_for: Duration,
    /// The highest epoch that it has known.
    pub epoch: u64,
    pub stopping: bool,
    /// Read after the Lease.
    pub members: &'a [Member],
}

impl Candidate<'_> {
    pub fn should_take(&self) -> bool {
        let runs = |name: &str| self.members.iter().any(|member| *member.name == *name);
        let holder = self.lease.holder.as_deref().filter(|holder| {
            // A Lease that was deleted and made again may be behind the epoch that members follow.
            *holder != self.own && runs(holder) && self.lease.epoch >= self.epoch
        });
        let courtesy = if self.stopping { COURTESY } else { Duration::ZERO };
        // A leader must be on the list, or the next one would not wait to hear what it holds.
        runs(self.own) && self.unchanged_for >= courtesy + holder.map_or(Duration::ZERO, |_| LEASE)
    }
}

pub(super) struct Election {
    peer_group: PeerGroup,
    credentials: Rc<Credentials>,
    config: Config,
    port: u16,
    leases: Leases,
    members: Members,
    /// The Lease as last read, and since when it has been so.
    seen: Option<(Lease, Instant)>,
    dialers: HashMap<Name, Dialer>,
    /// When to say that this pod is not on the list, unless it has been by then.
    listed_by: Option<Instant>,
}

impl Election {
    pub fn new(
        config: &Config,
        peer_group: PeerGroup,
        credentials: Rc<Credentials>,
        port: u16,
    ) -> Self {
        Self {
            leases: Leases::new(&config.namespace, &config.lease, LEASE),
            members: Members::new(&config.namespace, &config.selector),
            config: config.clone(),
            seen: None,
            dialers: HashMap::new(),
            listed_by: Some(Instant::now() + LISTED_WITHIN),
            peer_group,
            credentials,
            port,
        }
    }

    pub async fn run(mut self) {
        let mut failing = false;
        loop {
            let _deadline = Deadline::new("the election", ROUND_LIMIT);
            let term = self.peer_group.replica().leader_epoch();
            let outcome = match term {
                Some(term) => self.keep(term).await,
                None => self.contend().await,
            };
            if let Err(error) = &outcome {
                // Its holder could not renew it either, and gets a whole term to do so.
                self.seen = None;
                if !failing {
                    warn!("cannot use the Lease {}: {error}", self.config.lease);
                }
            }
            failing = outcome.is_err();
            let is_complete = self.peer_group.leader_state().is_complete();
            sleep(LEAST_PAUSE).await;
            let pause = if is_complete && !failing { CALM } else { TROUBLED };
            let _either_way = timeout(pause, self.peer_group.election_called()).await;
        }
    }

    /// A leader's round. It goes on sharing out slots while this fails, since that needs no Lease.
    async fn keep(&mut self, term: u64) -> Result<(), ApiError> {
        // Listed first, so that only pods that any later leader will also list are called.
        let asked = Instant::now();
        let members = self.members.list().await?;
        let lease = self.leases.read().await?;
        if lease.epoch != term || lease.holder.as_ref() != Some(&self.config.pod) {
            info!("no longer leading: the Lease was taken");
            self.resign();
        } else if self.peer_group.replica().should_hand_over(Instant::now()) {
            if self.leases.write(&lease, None, term).await? {
                info!("no longer leading: handing over before stopping");
                self.resign();
            }
        } else {
            let sent = Instant::now();
            if self.leases.write(&lease, Some(&self.config.pod), term).await? {
                self.renew(term, (asked, sent + TERM), &members);
            }
        }
        Ok(())
    }

    async fn contend(&mut self) -> Result<(), ApiError> {
        self.dialers.clear();
        let lease = self.leases.read().await?;
        let same = self.seen.take().filter(|(seen, _)| *seen == lease);
        let since = same.map_or_else(Instant::now, |(_, since)| since);
        let unchanged_for = since.elapsed();
        self.seen = Some((lease.clone(), since));
        self.peer_group.with(|replica| replica.observe_epoch(lease.epoch));
        if self.peer_group.replica().leader().is_some() && unchanged_for < LEASE {
            self.peer_group.replica().set_unready(false);
            return Ok(());
        }

        let members = self.members.list().await?;
        self.look_for_self(&members);
        let (epoch, stopping) =
            self.peer_group.with(|replica| (replica.epoch().unwrap_or(0), replica.is_stopping()));
        let own = self.config.pod.as_str();
        let candidate =
            Candidate { own, lease: &lease, unchanged_for, epoch, stopping, members: &members };
        let (term, sent) = (epoch + 1, Instant::now());
        if !candidate.should_take() || !self.leases.write(&lease, Some(own), term).await? {
            return Ok(());
        }
        let asked = Instant::now();
        let members = self.members.list().await?;
        info!(epoch = term, replicas = members.len(), "leading");
        self.peer_group.replica().lead(Instant::now(), term, &pod_list(&members));
        self.renew(term, (asked, sent + TERM), &members);
        Ok(())
    }

    fn look_for_self(&mut self, members: &[Member]) {
        let Config { pod, namespace, selector, .. } = &self.config;
        let own = members.iter().find(|member| *member.name == **pod);
        self.peer_group.replica().set_unready(own.is_none_or(|own| !own.ready));
        let due = self.listed_by.take_if(|by| own.is_some() || Instant::now() >= *by);
        if due.is_some() && own.is_none() {
            warn!(
                "{pod} is not among the running pods in {namespace} that match {selector}, so it \
                 stays unready; check --pod-name, --pod-namespace and --pod-selector"
            );
        }
    }

    fn renew(&mut self, term: u64, times: (Instant, Instant), members: &[Member]) {
        let gone = self
            .peer_group
            .with(|replica| replica.renew(Instant::now(), times, &pod_list(members)));
        for member in gone {
            info!(%member, "a replica is gone; its shares go to the others");
        }
        let address = |member: &Member| SocketAddr::new(member.ip, self.port);
        self.dialers.retain(|name, dialer| {
            let is_listed =
                |member: &Member| member.name == *name && address(member) == dialer.address;
            dialer.is_in_session() || members.iter().any(is_listed)
        });
        let own: Name = self.config.pod.as_str().into();
        for member in members.iter().filter(|member| member.name != own) {
            self.dialers.entry(member.name.clone()).or_insert_with(|| {
                let call = Hello { epoch: term, from: own.clone(), to: member.name.clone() };
                Dialer::start(
                    self.peer_group.clone(),
                    self.credentials.clone(),
                    call,
                    address(member),
                )
            });
        }
    }

    fn resign(&mut self) {
        self.peer_group.with(|replica| replica.resign());
        self.dialers.clear();
        self.peer_group.wake_election();
    }
}

fn pod_list(members: &[Member]) -> Vec<MemberStatus> {
    members
        .iter()
        .map(|member| MemberStatus { name: member.name.clone(), ready: member.ready })
        .collect()
}
