//! Makes what a [`ScaleTarget`](super::ScaleTarget) needs from outside: its backend, and its link to
//! the other replicas.

use std::rc::Rc;

use super::spec::RevisionSpec;
use crate::app::Revision;
use crate::backend::fixed::Fixed;
use crate::backend::kubernetes::Kubernetes;
use crate::backend::process::Processes;
use crate::backend::{Backend, OnChange};
use crate::cluster::Cluster;
use crate::control::work_queue::{QueueHandle, Trigger};
use crate::peers::{OnPeerEvent, PeerEvent, PeerGroup, PeerHandle};
use crate::shares::Key;

/// Names a Kubernetes workload in the whole cluster. `None` for processes and fixed endpoints.
pub fn workload_key(spec: &RevisionSpec) -> Option<String> {
    Some(spec.revision().workload.as_ref()?.key(&spec.app.id.namespace))
}

/// Whether two revisions of one namespace name the same Kubernetes object.
pub(super) fn same_workload(a: &Revision, b: &Revision) -> bool {
    a.workload.as_ref().zip(b.workload.as_ref()).is_some_and(|(a, b)| a.identity() == b.identity())
}

/// Whether a backend made for one revision serves the other just as well.
pub(super) fn same_backend(a: &Revision, b: &Revision) -> bool {
    let Revision { workload, process, endpoints, port, protocol, tls, readiness, .. } = a;
    let same_process = match (process, &b.process) {
        (Some(a), Some(b)) => a.starts_like(b),
        (a, b) => a == b,
    };
    same_process
        && (workload, endpoints) == (&b.workload, &b.endpoints)
        && (port, protocol, readiness) == (&b.port, &b.protocol, &b.readiness)
        && tls.is_some() == b.tls.is_some()
}

pub struct BackendFactory {
    cluster: Rc<Cluster>,
    /// `None` for a replica that runs alone.
    peers: Option<PeerGroup>,
    /// A group of one, for pods that no other replica sends to. Its keys are numbers.
    alone: PeerGroup,
    issued: u64,
}

impl BackendFactory {
    pub fn new(cluster: Rc<Cluster>, peers: Option<PeerGroup>) -> Self {
        Self { cluster, peers, alone: PeerGroup::alone(), issued: 0 }
    }

    pub(super) fn backend(&self, spec: &RevisionSpec, queue: &QueueHandle) -> Box<dyn Backend> {
        let (id, revision, queue) = (spec.id(), spec.revision(), queue.clone());
        let on_change: OnChange = Rc::new(move || queue.push(Trigger::Changed));
        if revision.workload.is_some() {
            Box::new(Kubernetes::new(&self.cluster, &id, revision, on_change))
        } else if revision.process.is_some() {
            Box::new(Processes::new(&id, revision, on_change))
        } else {
            Box::new(Fixed::new(revision, on_change))
        }
    }

    /// The name by which all replicas know a revision's pods, unless they are this one's alone.
    /// A workload keeps its name through any renaming of its revision.
    pub(super) fn shared_key(&self, spec: &RevisionSpec) -> Option<Key> {
        if self.peers.is_none() || spec.revision().process.is_some() {
            return None;
        }
        Some(Key(workload_key(spec).unwrap_or_else(|| spec.id().to_string()).into()))
    }

    pub(super) fn register(&mut self, spec: &RevisionSpec, queue: &QueueHandle) -> PeerHandle {
        self.issued += 1;
        self.register_as(Key(self.issued.to_string().into()), spec, queue)
    }

    /// A link that takes the place of `earlier`, and so keeps its shares.
    pub(super) fn reregister(
        &self,
        earlier: &PeerHandle,
        spec: &RevisionSpec,
        queue: &QueueHandle,
    ) -> PeerHandle {
        self.register_as(earlier.key().clone(), spec, queue)
    }

    fn register_as(&self, own_key: Key, spec: &RevisionSpec, queue: &QueueHandle) -> PeerHandle {
        let queue = queue.clone();
        let listener: OnPeerEvent = Rc::new(move |event| match event {
            PeerEvent::Changed => queue.push(Trigger::Changed),
            PeerEvent::Reported => queue.push(Trigger::Reported),
        });
        match self.peers.as_ref().zip(self.shared_key(spec)) {
            Some((peers, key)) => peers.register(key, listener),
            None => self.alone.register(own_key, listener),
        }
    }
}
