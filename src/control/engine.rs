//! The control loop.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tracing::{info, warn};

use super::admission::{Admission, Verdicts};
use super::files::Loaded;
use super::operator::{Operator, Reader, Update};
use super::roster::Roster;
use super::roster::agenda::Note;
use super::route_publisher::tls_store::TlsStore;
use super::route_publisher::{PublishReport, RoutePublisher};
use super::unit::backends::Backends;
use super::{ClusterConfig, Source};
use crate::app::Blocker;
use crate::cluster::Cluster;
use crate::peers::PeerGroup;
use crate::proxy::Proxy;
use crate::status::{Problem, StatusRegistry};
use crate::sync::{Task, spawn_scoped};

/// How many revisions are stepped before probes, watches and writes get their turn.
const BATCH: usize = 64;
const REBIND_PAUSE: Duration = Duration::from_secs(1);
/// The work that a change of Apps sets off is mostly over after this long.
const TRIM_PAUSE: Duration = Duration::from_secs(1);

pub struct Engine {
    admission: Admission,
    roster: Roster,
    publisher: RoutePublisher,
    statuses: Arc<StatusRegistry>,
    /// From the source, and from claims.
    refused: Vec<Problem>,
    /// All that has been logged and still stands.
    problems: BTreeSet<Problem>,
    secrets_pending: bool,
    started: bool,
    /// Set where Apps come from the cluster.
    reader: Option<Reader>,
    peer_group: Option<PeerGroup>,
    /// Has the ports tried again that could not be opened.
    rebind: Option<Task>,
    trim: Option<Task>,
}

impl Engine {
    pub fn new(
        proxy: Rc<Proxy>,
        statuses: Arc<StatusRegistry>,
        allow_shared_hosts: bool,
        early_pod_address: bool,
        peer_group: Option<PeerGroup>,
        config: Option<ClusterConfig>,
    ) -> Self {
        let namespaces = config.iter().flat_map(|c| c.namespaces.clone()).collect();
        let cluster = Cluster::new(namespaces, early_pod_address);
        let ip = proxy.address().ip();
        let operator = config.map(|c| Operator::new(c, cluster.clone(), ip, allow_shared_hosts));
        let backends = Backends::new(cluster.clone(), peer_group.clone());
        let roster = Roster::new(backends, statuses.clone(), operator.clone());
        let bell = roster.agenda.bell.clone();
        let tls_store = TlsStore::new(cluster, Rc::new(move || bell.ring(Note::Front)));
        Self {
            admission: Admission::new(allow_shared_hosts),
            roster,
            publisher: RoutePublisher::new(proxy, tls_store),
            statuses,
            refused: Vec::new(),
            problems: BTreeSet::new(),
            secrets_pending: false,
            started: false,
            reader: operator.map(Reader::new),
            peer_group,
            rebind: None,
            trim: None,
        }
    }

    pub fn operator(&self) -> Option<Rc<Operator>> {
        self.reader.as_ref().map(|reader| reader.operator.clone())
    }

    /// Serves the first set of Apps. When this returns, each has its route and its status.
    pub fn start(&mut self, loaded: Loaded) {
        self.load(loaded);
        self.roster.step(Instant::now(), usize::MAX);
        self.check_ready();
    }

    /// Whether there are revisions, and each is a program that cannot be started. A workload is
    /// never counted out: it may be created, and its cluster may come back.
    pub fn nothing_can_start(&self) -> bool {
        let mut pools = self.roster.pools().peekable();
        pools.peek().is_some()
            && pools.all(|p| p.spec.revision().process.is_some() && p.workload.problem.is_some())
    }

    pub async fn run(&mut self, source: &mut Source) -> Infallible {
        loop {
            tokio::select! {
                biased;
                loaded = source.next() => {
                    let (changed, deleted) = self.load(loaded);
                    info!(changed, deleted, refused = self.refused.len(), "reloaded");
                }
                Some(update) = OptionFuture::from(self.reader.as_mut().map(Reader::next)) => {
                    self.update(update);
                }
                () = self.roster.agenda.wait() => {}
                () = self.statuses.heartbeat.requested() => {}
            }
            self.statuses.heartbeat.beat();
            let now = Instant::now();
            if self.roster.agenda.read_notes(now) {
                self.publish();
            }
            self.roster.step(now, BATCH);
            self.check_ready();
            tokio::task::yield_now().await;
        }
    }

    /// Gives the number of Apps that are new or changed, and of those that are gone.
    fn load(&mut self, loaded: Loaded) -> (usize, usize) {
        if loaded.apps.is_empty() && loaded.problems.is_empty() {
            warn!("there are no Apps; every request gets 404 until one is added");
        }
        let mut verdicts = self.admission.review(loaded.apps);
        let unusable = loaded.problems.into_iter().map(|p| Problem::new(p.app.as_ref(), p.text));
        verdicts.refused.extend(unusable);
        let counts = self.apply(verdicts);
        self.publish();
        counts
    }

    /// With `None`, only the reader's troubles have changed.
    fn update(&mut self, update: Option<Update>) {
        if let Some(Update { verdicts, ports }) = update {
            let (changed, deleted) = self.apply(verdicts);
            ports.iter().for_each(|(id, port)| self.publisher.set_port(id, *port));
            if changed + deleted > 0 {
                info!(changed, deleted, refused = self.refused.len(), "reloaded");
            }
        }
        self.publish();
    }

    fn apply(&mut self, verdicts: Verdicts) -> (usize, usize) {
        let now = Instant::now();
        for id in &verdicts.deleted {
            self.roster.delete(now, id);
            self.publisher.delete(id);
        }
        for app in &verdicts.accepted {
            self.publisher.put(app.clone(), self.roster.put(now, app));
        }
        self.roster.tidy();
        self.trim_soon();
        self.refused = verdicts.refused;
        (verdicts.accepted.len(), verdicts.deleted.len())
    }

    fn publish(&mut self) {
        // Until there are routes, clients wait rather than get a 404.
        let report =
            if self.knows_apps() { self.publisher.publish() } else { PublishReport::default() };
        let bell = self.roster.agenda.bell.clone();
        self.rebind = report.bind_failed.then(|| {
            spawn_scoped(async move {
                tokio::time::sleep(REBIND_PAUSE).await;
                bell.ring(Note::Front);
            })
        });
        self.secrets_pending = report.secrets_pending;
        let out_of_service =
            report.out_of_service.into_iter().map(|id| (id, Blocker::OutOfService));
        let refused = self.refused.iter().filter_map(|p| Some((p.subject()?, Blocker::Refused)));
        self.roster.blocked = refused.chain(out_of_service).collect();
        self.roster.named = report.referenced;
        let mut problems: BTreeSet<_> =
            self.refused.iter().cloned().chain(report.problems).collect();
        if let Some(reader) = &self.reader {
            reader.operator.set_problems(&problems);
            problems.extend(reader.troubles());
        }
        for problem in problems.difference(&self.problems) {
            warn!(app = problem.subject().map(tracing::field::display), "{}", problem.message);
        }
        self.statuses.set_problems(problems.iter().cloned().collect());
        self.problems = problems;
    }

    /// The allocator returns freed memory only in the course of further work, and sleeping Apps
    /// bring none.
    fn trim_soon(&mut self) {
        self.trim = Some(spawn_scoped(async {
            tokio::time::sleep(TRIM_PAUSE).await;
            mimalloc::collect(true);
        }));
    }

    fn knows_apps(&self) -> bool {
        self.reader.as_ref().is_none_or(Reader::is_complete)
    }

    fn check_ready(&mut self) {
        if !self.started
            && self.knows_apps()
            && !self.secrets_pending
            && self.roster.pools().all(|pool| pool.workload.synced)
        {
            self.started = true;
            self.statuses.set_started();
            self.trim_soon();
            if let Some(operator) = self.operator() {
                operator.start_writing(self.peer_group.as_ref().map(PeerGroup::watch));
            }
        }
    }
}
