//! Counts each App's client connections, so that one App cannot take them all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::app::AppId;

pub struct AppConnections {
    /// Above this total the largest App is refused. Others are not, so it must leave them room.
    threshold: usize,
    total: AtomicUsize,
    by_app: DashMap<AppId, usize, RandomState>,
}

/// Counts one connection as its App's until it is dropped.
pub struct AppConnection(Arc<AppConnections>, AppId);

impl AppConnections {
    pub fn new(threshold: usize) -> Arc<Self> {
        Arc::new(Self { threshold, total: AtomicUsize::new(0), by_app: DashMap::default() })
    }

    /// Returns `None` if connections are running out and `app` has the most.
    pub fn admit(self: &Arc<Self>, app: &AppId) -> Option<AppConnection> {
        let count = *self.by_app.entry(app.clone()).and_modify(|count| *count += 1).or_insert(1);
        let has_room = self.total.fetch_add(1, Relaxed) < self.threshold;
        let connection = AppConnection(self.clone(), app.clone());
        (has_room || !self.is_largest(app, count)).then_some(connection)
    }

    /// Namespaces are compared first, so that a tenant gains nothing by having many Apps.
    fn is_largest(&self, app: &AppId, count: usize) -> bool {
        let mut namespaces: HashMap<Arc<str>, usize> = HashMap::default();
        for other in &self.by_app {
            if other.key().namespace == app.namespace && other.key() != app && *other > count {
                return false;
            }
            *namespaces.entry(other.key().namespace.clone()).or_default() += *other;
        }
        namespaces.get(&app.namespace) == namespaces.values().max()
    }
}

impl Drop for AppConnection {
    fn drop(&mut self) {
        self.0.total.fetch_sub(1, Relaxed);
        self.0.by_app.remove_if_mut(&self.1, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_app_of_the_largest_namespace_is_refused() {
        let counts = AppConnections::new(9);
        let admit = |namespace, name| counts.admit(&AppId::new(namespace, name));
        let open: Vec<_> = [("a", "large", 4), ("a", "small", 2), ("b", "lone", 3)]
            .into_iter()
            .flat_map(|(namespace, name, count)| (0..count).map(move |_| (namespace, name)))
            .map(|(namespace, name)| admit(namespace, name).unwrap())
            .collect();
        assert!(admit("a", "large").is_none());
        assert!(admit("a", "small").is_some() && admit("b", "lone").is_some());
        drop(open);
        assert!(counts.by_app.is_empty() && admit("a", "large").is_some());
    }
}
