//! Which kind of backend a revision asks for, and how the kinds differ for the control loop.

use std::sync::Arc;

use crate::app::{Process, Revision, Workload};

#[derive(Clone, Copy, PartialEq)]
pub enum BackendSpec<'a> {
    Workload(&'a Arc<Workload>),
    Process(&'a Process),
    Endpoints(&'a [String]),
}

impl<'a> BackendSpec<'a> {
    /// The manifest has a field for each kind, and validation ensures that exactly one is set.
    pub fn of(revision: &'a Revision) -> Self {
        match (&revision.workload, &revision.process) {
            (Some(workload), _) => Self::Workload(workload),
            (_, Some(process)) => Self::Process(process),
            _ => Self::Endpoints(revision.endpoints.as_deref().unwrap_or_default()),
        }
    }

    pub fn workload(self) -> Option<&'a Workload> {
        if let Self::Workload(workload) = self { Some(workload) } else { None }
    }

    /// Whether this replica starts the pods itself, so that no other replica sends to them.
    pub fn is_local(self) -> bool {
        match self {
            Self::Process(_) => true,
            Self::Workload(_) | Self::Endpoints(_) => false,
        }
    }

    /// Whether wakegate starts and stops the pods.
    pub fn is_scaled(self) -> bool {
        match self {
            Self::Workload(_) | Self::Process(_) => true,
            Self::Endpoints(_) => false,
        }
    }
}

/// Whether two revisions of one namespace name the same Kubernetes object.
pub fn same_workload(a: &Revision, b: &Revision) -> bool {
    a.workload.as_ref().zip(b.workload.as_ref()).is_some_and(|(a, b)| a.identity() == b.identity())
}

/// Whether a backend made for one revision serves the other just as well.
pub fn same_backend(a: &Revision, b: &Revision) -> bool {
    let same_pods = match (BackendSpec::of(a), BackendSpec::of(b)) {
        (BackendSpec::Process(a), BackendSpec::Process(b)) => a.starts_like(b),
        (a, b) => a == b,
    };
    same_pods
        && (&a.port, a.protocol, &a.readiness) == (&b.port, b.protocol, &b.readiness)
        && a.tls.is_some() == b.tls.is_some()
}
