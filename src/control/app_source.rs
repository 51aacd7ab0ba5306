//! Files and the cluster, as one stream of changes to the Apps that are served.

use std::rc::Rc;

use tracing::warn;

use super::claims::{ServedApps, Update};
use super::files::Loaded;
use super::operator::{AppWatcher, Operator};
use super::source::Source;
use crate::status::Problem;

pub enum AppSource {
    /// The files give all Apps anew after each change, and the served_apps finds what that changes.
    Files(Source, ServedApps),
    Cluster(AppWatcher),
}

impl AppSource {
    /// Ends when there is an update, or with `None` when only [`AppSource::problems`] has changed.
    pub async fn next(&mut self) -> Option<Update> {
        match self {
            Self::Files(source, served_apps) => Some(review(served_apps, source.next().await)),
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

pub fn review(served_apps: &mut ServedApps, loaded: Loaded) -> Update {
    if loaded.apps.is_empty() && loaded.problems.is_empty() {
        warn!("there are no Apps; every request gets 404 until one is added");
    }
    let mut verdicts = served_apps.review(loaded.apps);
    let unusable = loaded.problems.into_iter().map(|p| Problem::new(p.app.as_ref(), p.text));
    verdicts.refused.extend(unusable);
    Update { verdicts, ..Update::default() }
}
