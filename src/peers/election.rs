//! Takes, renews and releases the Lease.
//!
//! No wall clock is trusted. A Lease has expired once it has been seen unchanged for its duration.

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
use crate::sync::Task;

/// The leader relies on a renewal for this long after sending it.
const RENEW_DEADLINE: Duration = Duration::from_secs(7);
/// Rounds are this far apart, or `RETRY_PERIOD` while the leader or a member is missing.
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_millis(500);
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// A replica that is stopping gives the others this long to take a vacant Lease.
const STOPPING_DELAY: Duration = Duration::from_millis(1500);
/// Kubernetes shows a container as running well within this time.
const LISTED_WITHIN: Duration = Duration::from_secs(15);
/// A round is a few API calls of 5 s at most, so one that takes this long has hung.
const ROUND_LIMIT: Duration = Duration::from_secs(300);

/// What a replica that does not lead knows when it considers taking the Lease.
pub(super) struct Candidate<'a> {
    pub own: &'a str,
    pub lease: &'a Lease,
    pub unchanged_for: Duration,
    /// This is the highest epoch that the replica has known.
    pub epoch: u64,
    pub stopping: bool,
    /// These pods must have been listed after the Lease was read.
    pub members: &'a [Member],
}

impl Candidate<'_> {
    pub fn should_take(&self) -> bool {
        let runs = |name: &str| self.members.iter().any(|member| *member.name == *name);
        let holder = self.lease.holder.as_deref().filter(|holder| {
            // A Lease that was deleted and made again may be behind the epoch that members follow.
            *holder != self.own && runs(holder) && self.lease.epoch >= self.epoch
        });
        let delay = if self.stopping { STOPPING_DELAY } else { Duration::ZERO };
        // A leader must be on the list, or the next one would not wait to hear what it holds.
        runs(self.own) && self.unchanged_for >= delay + holder.map_or(Duration::ZERO, |_| LEASE)
    }
}

pub(super) struct Election {
    group: PeerGroup,
    credentials: Rc<Credentials>,
    config: Config,
    port: u16,
    leases: Leases,
    members: Members,
    /// This is the Lease as it was last read, and the time since which it has not changed.
    seen: Option<(Lease, Instant)>,
    dialers: HashMap<Name, (Rc<Dialer>, Task)>,
    /// A warning is logged at this time, unless this pod has been listed by then.
    listed_by: Option<Instant>,
}

impl Election {
    pub fn new(config: &Config, group: PeerGroup, credentials: Rc<Credentials>, port: u16) -> Self {
        Self {
            leases: Leases::new(&config.namespace, &config.lease, LEASE),
            members: Members::new(&config.namespace, &config.selector),
            config: config.clone(),
            seen: None,
            dialers: HashMap::new(),
            listed_by: Some(Instant::now() + LISTED_WITHIN),
            group,
            credentials,
            port,
        }
    }

    pub async fn run(mut self) {
        let mut failing = false;
        loop {
            let _deadline = Deadline::new("the election", ROUND_LIMIT);
            let epoch = self.group.replica().leader_epoch();
            let outcome = match epoch {
                Some(epoch) => self.lead_round(epoch).await,
                None => self.follow_round().await,
            };
            if let Err(error) = &outcome {
                // The holder may have failed to renew too, so it gets the full duration again.
                self.seen = None;
                if !failing {
                    warn!("cannot use the Lease {}: {error}", self.config.lease);
                }
            }
            failing = outcome.is_err();
            let is_complete = self.group.leader_state().is_complete();
            sleep(MIN_PAUSE).await;
            let pause = if is_complete && !failing { RENEW_PERIOD } else { RETRY_PERIOD };
            let _either_way = timeout(pause, self.group.0.wake_election.notified()).await;
        }
    }

    /// Renews or releases the Lease. If this fails, shares still move, since that needs no Lease.
    async fn lead_round(&mut self, epoch: u64) -> Result<(), ApiError> {
        // The pods are listed first, so that the leader connects only to pods that any later leader
        // will list too.
        let listed_at = Instant::now();
        let members = self.members.list().await?;
        let lease = self.leases.read().await?;
        if lease.epoch != epoch || lease.holder.as_ref() != Some(&self.config.pod) {
            info!("no longer leading: the Lease was taken");
            self.resign();
        } else if self.group.replica().should_hand_over(Instant::now()) {
            if self.leases.write(&lease, None, epoch).await? {
                info!("no longer leading: handing over before stopping");
                self.resign();
            }
        } else {
            let sent = Instant::now();
            if self.leases.write(&lease, Some(&self.config.pod), epoch).await? {
                self.renew(epoch, (listed_at, sent + RENEW_DEADLINE), &members);
            }
        }
        Ok(())
    }

    async fn follow_round(&mut self) -> Result<(), ApiError> {
        self.dialers.clear();
        let lease = self.leases.read().await?;
        let since = match &self.seen {
            Some((seen, since)) if *seen == lease => *since,
            _ => Instant::now(),
        };
        let unchanged_for = since.elapsed();
        self.seen = Some((lease.clone(), since));
        self.group.with(|replica| replica.observe_epoch(lease.epoch));
        if self.group.replica().leader().is_some() && unchanged_for < LEASE {
            self.group.replica().set_unready(false);
            return Ok(());
        }

        let members = self.members.list().await?;
        self.check_own_pod(&members);
        let (epoch, stopping) =
            self.group.with(|replica| (replica.epoch().unwrap_or(0), replica.is_stopping()));
        let own = self.config.pod.as_str();
        let candidate =
            Candidate { own, lease: &lease, unchanged_for, epoch, stopping, members: &members };
        let (epoch, sent) = (epoch + 1, Instant::now());
        if !candidate.should_take() || !self.leases.write(&lease, Some(own), epoch).await? {
            return Ok(());
        }
        let listed_at = Instant::now();
        let members = self.members.list().await?;
        info!(epoch, replicas = members.len(), "leading");
        self.group.replica().lead(Instant::now(), epoch, &pod_list(&members));
        self.renew(epoch, (listed_at, sent + RENEW_DEADLINE), &members);
        Ok(())
    }

    fn check_own_pod(&mut self, members: &[Member]) {
        let Config { pod, namespace, selector, .. } = &self.config;
        let own = members.iter().find(|member| *member.name == **pod);
        self.group.replica().set_unready(own.is_none_or(|own| !own.ready));
        if own.is_some() {
            self.listed_by = None;
        } else if self.listed_by.take_if(|by| Instant::now() >= *by).is_some() {
            warn!(
                "{pod} is not among the running pods in {namespace} that match {selector}, so it \
                 stays unready; check --pod-name, --pod-namespace and --pod-selector"
            );
        }
    }

    fn renew(&mut self, epoch: u64, times: (Instant, Instant), members: &[Member]) {
        let gone =
            self.group.with(|replica| replica.renew(Instant::now(), times, &pod_list(members)));
        for member in gone {
            info!(%member, "a replica is gone; its shares go to the others");
        }
        let address = |member: &Member| SocketAddr::new(member.ip, self.port);
        self.dialers.retain(|name, (dialer, _)| {
            let is_listed =
                |member: &Member| member.name == *name && address(member) == dialer.address;
            dialer.in_session.get() || members.iter().any(is_listed)
        });
        let own: Name = self.config.pod.as_str().into();
        for member in members.iter().filter(|member| member.name != own) {
            self.dialers.entry(member.name.clone()).or_insert_with(|| {
                let hello = Hello { epoch, from: own.clone(), to: member.name.clone() };
                Dialer::start(self.group.clone(), self.credentials.clone(), hello, address(member))
            });
        }
    }

    fn resign(&mut self) {
        self.group.with(|replica| replica.resign());
        self.dialers.clear();
        self.group.0.wake_election.notify_one();
    }
}

fn pod_list(members: &[Member]) -> Vec<MemberStatus> {
    let status = |pod: &Member| MemberStatus { name: pod.name.clone(), ready: pod.ready };
    members.iter().map(status).collect()
}
