//! Files and the cluster, as one stream of changes to the Apps that are served.

use std::rc::Rc;

use tracing::warn;

use super::claims::{AppChanges, ServedApps};
use super::files::Loaded;
use super::operator::{AppWatcher, Operator};
use super::source::Source;
use crate::status::Problem;

pub enum AppSource {
    /// Files deliver all Apps after each change, and [`ServedApps`] works out the difference.
    Files(Source, ServedApps),
    Cluster(AppWatcher),
}

impl AppSource {
    /// Waits for changed Apps. Returns `None` when only [`AppSource::problems`] has changed.
    pub async fn next(&mut self) -> Option<AppChanges> {
        match self {
            Self::Files(source, served_apps) => {
                Some(apply_loaded(served_apps, source.next().await))
            }
            Self::Cluster(watcher) => watcher.next().await,
        }
    }

    /// Whether every App has been read.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Files(..) => true,
            Self::Cluster(watcher) => watcher.is_complete(),
        }
    }

    /// Why Apps cannot be read.
    pub fn problems(&self) -> Vec<Problem> {
        match self {
            Self::Files(..) => Vec::new(),
            Self::Cluster(watcher) => watcher.errors().collect(),
        }
    }

    pub fn operator(&self) -> Option<&Rc<Operator>> {
        match self {
            Self::Files(..) => None,
            Self::Cluster(watcher) => Some(&watcher.operator),
        }
    }
}

pub fn apply_loaded(served_apps: &mut ServedApps, loaded: Loaded) -> AppChanges {
    if loaded.apps.is_empty() && loaded.problems.is_empty() {
        warn!("there are no Apps; every request gets 404 until one is added");
    }
    let mut changes = served_apps.replace_all(loaded.apps);
    let unusable = loaded.problems.into_iter().map(|p| Problem::new(p.app.as_ref(), p.text));
    changes.refused.extend(unusable);
    changes
}
