//! The identifiers of Apps and revisions.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Interner;

pub static NAMESPACES: Interner<str> = Interner::empty();
static REVISIONS: Interner<str> = Interner::empty();

/// The id is a single pointer, since a dozen tables have an entry for each App.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AppId(Arc<NamespacedName>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamespacedName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Deref for AppId {
    type Target = NamespacedName;

    fn deref(&self) -> &NamespacedName {
        &self.0
    }
}

impl AppId {
    pub fn new(namespace: &str, name: &str) -> Self {
        let namespace = NAMESPACES.intern(namespace);
        Self(Arc::new(NamespacedName { namespace, name: name.into() }))
    }

    /// Returns the id of the App called `name` in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self(Arc::new(NamespacedName { namespace: self.namespace.clone(), name: name.into() }))
    }

    pub fn revision(&self, name: &str) -> RevisionId {
        RevisionId { app: self.clone(), name: REVISIONS.intern(name) }
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RevisionId {
    pub app: AppId,
    pub name: Arc<str>,
}

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.app, self.name)
    }
}
