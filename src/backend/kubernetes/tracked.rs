//! One pod: whether it gets requests, and the probing that decides it.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep_until, timeout};

use super::Shared;
use super::admission::{Candidate, Trial};
use super::ports::{self, PortError};
use super::starts::Starts;
use crate::app::{self, Address, PodId, PodState, Port, Revision};
use crate::backend::readiness::{until_failing, until_passing, until_reached};
use crate::cluster::{Pod, Run};
use crate::sync::{Task, spawn_scoped};

/// A port that stays closed this long in a Ready pod is probably the wrong one.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Tracked {
    pub info: Rc<Pod>,
    pub port: Result<Port, PortError>,
    ip: Option<IpAddr>,
    admitted: bool,
    admissions: u32,
    /// Kubernetes has called it Ready since its containers last started, and now has the say.
    was_ready: bool,
    refused: bool,
    /// When a container was last seen to begin running.
    running_since: Instant,
    probing: Option<(Probing, Task)>,
    starts: Starts,
    alarm: Option<(Instant, Task)>,
}

#[derive(Clone, PartialEq)]
struct Probing {
    ip: IpAddr,
    trial: Trial,
    not_before: Instant,
}

impl Tracked {
    pub fn new(info: &Rc<Pod>, revision: &Revision) -> Self {
        Self {
            info: info.clone(),
            port: ports::choose(info, revision),
            ip: None,
            admitted: false,
            admissions: 0,
            was_ready: false,
            refused: false,
            running_since: Instant::now(),
            probing: None,
            starts: Starts::new(info),
            alarm: None,
        }
    }

    /// Takes in the pod's present status, and starts or stops probing to suit it.
    pub fn advance(&mut self, shared: &Rc<Shared>, info: Rc<Pod>) {
        let now = Instant::now();
        let old = std::mem::replace(&mut self.info, info);
        let pairs = || old.containers.iter().zip(&self.info.containers);
        let restarted = pairs().any(|(old, new)| old.restarts != new.restarts);
        if restarted || pairs().any(|(old, new)| old.run != new.run && new.run == Run::Running) {
            self.running_since = now;
        }
        let ip = self.info.ip.or(self.info.early_ip.filter(|_| shared.cluster.early_pod_address));
        if std::mem::replace(&mut self.ip, ip) != ip || restarted {
            (self.admitted, self.was_ready, self.probing) = (false, false, None);
        } else if old.ip != self.info.ip && !self.admitted {
            // A probe that came before the network was up may be waiting for a lost packet.
            self.probing = None;
        }
        self.was_ready |= self.info.ready;

        match self.wanted(&shared.revision) {
            None => (self.admitted, self.probing) = (false, None),
            Some(Probing { trial, .. })
                if self.info.ready && (self.admitted || trial.is_empty()) =>
            {
                self.admit();
                self.probing = None;
            }
            Some(wanted) if self.probing.as_ref().is_some_and(|(old, _)| *old == wanted) => {}
            Some(wanted) => {
                let uid = self.info.meta.uid.clone();
                let task = spawn_scoped(shared.clone().probe(uid, wanted.clone(), self.admitted));
                self.probing = Some((wanted, task));
            }
        }

        self.starts.observe(now, &self.info, self.admitted);
        let deadline = self.starts.deadline().filter(|deadline| *deadline > now);
        if deadline != self.alarm.as_ref().map(|(at, _)| *at) {
            self.alarm = deadline.map(|at| {
                let shared = shared.clone();
                let ring = async move {
                    sleep_until(at).await;
                    shared.refresh();
                };
                (at, spawn_scoped(ring))
            });
        }
    }

    /// `None` while only Kubernetes can change the verdict.
    fn wanted(&self, revision: &Revision) -> Option<Probing> {
        let pod = &*self.info;
        let ip = self.ip.filter(|_| !pod.terminating && (pod.ready || !self.was_ready))?;
        let port = *self.port.as_ref().ok()?;
        let candidate = Candidate { pod, port, revision, refused: self.refused };
        let trial = if pod.ready { candidate.when_ready() } else { candidate.while_starting()? };
        Some(Probing { ip, not_before: self.running_since + trial.delay, trial })
    }

    fn admit(&mut self) {
        self.admissions = self.admissions.wrapping_add(u32::from(!self.admitted));
        (self.admitted, self.refused) = (true, false);
    }

    pub fn is_admitted(&self) -> bool {
        self.admitted
    }

    pub fn note_refusal(&mut self) {
        if !self.refused {
            (self.admitted, self.refused, self.probing) = (false, true, None);
        }
    }

    pub fn failure(&self) -> Option<String> {
        self.starts.failure(Instant::now(), &self.info)
    }

    /// Whether Kubernetes calls it Ready, and it has long failed wakegate's own check.
    pub fn is_overdue(&self) -> bool {
        self.info.ready && !self.admitted && self.running_since.elapsed() > SUSPICIOUS_WAIT
    }

    pub fn obstacle(&self) -> Option<String> {
        self.starts.obstacle(&self.info).or_else(|| {
            let port = self.port.as_ref().ok()?.number;
            self.is_overdue().then(|| {
                let hint = match &self.probing {
                    Some((Probing { trial: Trial { past_mesh: Some(_), .. }, .. }, _)) => {
                        " through the mesh; give the app an HTTP, gRPC or exec readiness probe"
                    }
                    _ => "",
                };
                format!(
                    "Kubernetes calls the pod Ready, but port {port} does not pass its check{hint}"
                )
            })
        })
    }

    pub fn report(&self, first_ordinal: Option<u32>) -> app::Pod {
        let pod = &*self.info;
        let address = self.ip.zip(self.port.as_ref().ok()).map(|(ip, port)| Address {
            ip,
            port: *port,
            named: ports::named(ports::lasting(pod)),
        });
        let ordinal = first_ordinal.and_then(|first| {
            pod.meta.name.rsplit_once('-')?.1.parse::<u32>().ok()?.checked_sub(first)
        });
        app::Pod {
            id: PodId(pod.meta.uid.clone()),
            name: pod.meta.name.clone(),
            address,
            state: match (pod.terminating, self.admitted) {
                (true, _) => PodState::Terminating,
                (false, true) => PodState::Ready,
                (false, false) => PodState::Unready,
            },
            confirmed: pod.ready,
            ordinal,
            admissions: self.admissions,
        }
    }
}

impl Shared {
    pub(super) fn update_pod(self: &Rc<Self>, uid: &str, change: impl FnOnce(&mut Tracked)) {
        self.update(|state| {
            if let Some(pod) = state.pods.get_mut(uid) {
                change(pod);
            }
        });
    }

    /// Runs until the pod's status makes it needless.
    async fn probe(self: Rc<Self>, uid: Arc<str>, probing: Probing, mut admitted: bool) {
        let Probing { ip, trial, not_before } = probing;
        if !admitted {
            if !trial.delay.is_zero() {
                sleep_until(not_before).await;
            }
            if let Some((probe, deadline)) = &trial.past_mesh
                && let Ok(left) = deadline.duration_since(SystemTime::now())
            {
                let _given_up = timeout(left, until_reached(ip, probe)).await;
            }
            until_passing(ip, &trial.startup).await;
        }
        loop {
            if !admitted {
                until_passing(ip, &trial.readiness).await;
                self.update_pod(&uid, Tracked::admit);
            }
            let error = until_failing(ip, &trial.readiness).await;
            tracing::debug!(%ip, "a pod of {} fails its probe: {error}", self.title());
            admitted = false;
            self.update_pod(&uid, |pod| pod.admitted = false);
        }
    }
}
