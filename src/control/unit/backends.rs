//! Makes backends, and keeps two revisions from scaling one workload.

use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::tenure::{Succession, Tenure};
use crate::app::{Revision, RevisionId};
use crate::backend::fixed::Fixed;
use crate::backend::kubernetes::Kubernetes;
use crate::backend::process::Processes;
use crate::backend::{Backend, OnChange};
use crate::cluster::Cluster;
use crate::peers::{Link, Listener, PeerGroup};
use crate::shares::Key;

fn object(revision: &Revision) -> Option<[&str; 3]> {
    Some(revision.workload.as_ref()?.identity())
}

fn workload_name(id: &RevisionId, revision: &Revision) -> Option<String> {
    Some(revision.workload.as_ref()?.key(&id.app.namespace))
}

/// Whether two revisions of one App name the same Kubernetes object.
pub fn same_workload(a: &Revision, b: &Revision) -> bool {
    object(a).is_some_and(|a| Some(a) == object(b))
}

/// Whether a backend made for one revision serves the other just as well.
pub fn same_backend(a: &Revision, b: &Revision) -> bool {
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

pub struct Backends {
    cluster: Rc<Cluster>,
    tenures: HashMap<Box<str>, Weak<Succession>>,
    /// The replicas, if there are several.
    peer_group: Option<PeerGroup>,
    /// For pods that no other replica sends to, which are numbered.
    alone: (PeerGroup, u64),
}

impl Backends {
    pub fn new(cluster: Rc<Cluster>, peer_group: Option<PeerGroup>) -> Self {
        Self { cluster, tenures: HashMap::new(), peer_group, alone: (PeerGroup::alone(), 0) }
    }

    pub fn make(
        &self,
        id: &RevisionId,
        spec: &Arc<Revision>,
        on_change: OnChange,
    ) -> Box<dyn Backend> {
        if spec.workload.is_some() {
            Box::new(Kubernetes::new(&self.cluster, id, spec, on_change))
        } else if spec.process.is_some() {
            Box::new(Processes::new(id, spec, on_change))
        } else {
            Box::new(Fixed::new(spec, on_change))
        }
    }

    /// `None` for processes and endpoints, which nobody else can have.
    pub fn tenure(
        &mut self,
        id: &RevisionId,
        spec: &Revision,
        on_change: OnChange,
    ) -> Option<Tenure> {
        let known = self.tenures.entry(workload_name(id, spec)?.into()).or_default();
        let succession = known.upgrade().unwrap_or_default();
        *known = Rc::downgrade(&succession);
        Some(Tenure::begin(succession, on_change))
    }

    /// The name by which all replicas know a revision's pods, unless they are this one's alone.
    /// A workload keeps its name through any renaming of its revision.
    pub fn shared_key(&self, id: &RevisionId, spec: &Revision) -> Option<Key> {
        self.peer_group.as_ref().filter(|_| spec.process.is_none())?;
        Some(Key(workload_name(id, spec).unwrap_or_else(|| id.to_string()).into()))
    }

    pub fn link(&mut self, id: &RevisionId, spec: &Revision, listener: Listener) -> Link {
        if let Some((peer_group, key)) = self.peer_group.as_ref().zip(self.shared_key(id, spec)) {
            return peer_group.link(key, listener);
        }
        let (peer_group, issued) = &mut self.alone;
        *issued += 1;
        peer_group.link(Key(issued.to_string().into()), listener)
    }

    pub fn forget_unused(&mut self) {
        self.tenures.retain(|_, tenure| tenure.strong_count() > 0);
    }
}
