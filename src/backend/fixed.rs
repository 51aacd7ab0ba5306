//! A backend of fixed addresses, which are probed but never scaled.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::readiness::ProbedPod;
use crate::app::{PodId, PodState, Port, Removal, Revision, WorkloadState};
use crate::sync::OnChange;
use crate::upstream::probe::{Check, Probe};

/// A name is looked up at most this often, however fast its endpoint is probed.
const LOOKUP_PERIOD: Duration = Duration::from_secs(1);

pub struct Fixed {
    endpoints: Vec<Rc<ProbedPod>>,
    /// These tasks run the probes, and end when this is dropped.
    _tasks: JoinSet<()>,
}

impl Fixed {
    pub fn new(revision: &Revision, endpoints: &[String], on_change: OnChange) -> Self {
        let protocol = revision.protocol.unwrap_or_default();
        let mut tasks = JoinSet::new();
        let start_probing = |endpoint: &String| {
            let id = PodId(endpoint.as_str().into());
            let pod = Rc::new(ProbedPod::new(id, endpoint, on_change.clone()));
            // Validation has ensured that the endpoint has a port.
            let number = endpoint.rsplit(':').next().and_then(|port| port.parse().ok());
            let mut probe = Probe::of(revision, Port { number: number.unwrap_or(0), protocol });
            if let Check::Http(get) = &mut probe.check {
                get.headers.push(("host".into(), endpoint.clone()));
            }
            let mut lookup = CachedLookup { endpoint: endpoint.clone(), last: None };
            let probed = pod.clone();
            tasks.spawn_local(async move {
                probed.run_probes(async || lookup.ips().await, &probe, protocol, || ()).await;
            });
            pod
        };
        Self { endpoints: endpoints.iter().map(start_probing).collect(), _tasks: tasks }
    }

    pub fn workload_state(&self) -> Arc<WorkloadState> {
        let pods: Vec<_> = self.endpoints.iter().map(|endpoint| endpoint.pod()).collect();
        let was_probed = |e: &Rc<ProbedPod>| e.pod().admissions > 0 || e.probe_error().is_some();
        let probe_error = self.endpoints.iter().find_map(|endpoint| endpoint.probe_error());
        let problem = probe_error.filter(|_| pods.iter().all(|pod| pod.state != PodState::Ready));
        Arc::new(WorkloadState {
            scale: Some(pods.len() as u32),
            pods,
            synced: self.endpoints.iter().all(was_probed),
            removal: Removal::Fixed,
            problem: problem.map(|probe_error| {
                format!("no endpoint is ready: {probe_error}; start it, or correct `endpoints`")
            }),
            ..WorkloadState::default()
        })
    }

    pub fn recheck(&self, pod: &PodId) {
        if let Some(endpoint) = self.endpoints.iter().find(|endpoint| endpoint.id == *pod) {
            endpoint.recheck();
        }
    }
}

/// Resolves a `host:port`, and remembers the last result.
struct CachedLookup {
    endpoint: String,
    last: Option<(Instant, Result<Vec<IpAddr>, String>)>,
}

impl CachedLookup {
    async fn ips(&mut self) -> Result<Vec<IpAddr>, String> {
        if let Some((_, ips)) = self.last.as_ref().filter(|(at, _)| at.elapsed() < LOOKUP_PERIOD) {
            return ips.clone();
        }
        let ips = match tokio::net::lookup_host(self.endpoint.as_str()).await {
            Ok(addresses) => Ok(addresses.map(|address| address.ip()).collect()),
            Err(error) => Err(format!("cannot resolve {}: {error}", self.endpoint)),
        };
        self.last.insert((Instant::now(), ips)).1.clone()
    }
}
