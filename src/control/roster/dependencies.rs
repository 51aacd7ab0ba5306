//! Which revisions depend on each App, and which of those have pods or are getting them.
//!
//! Only direct dependencies are kept. A wake travels down a chain, and readiness back up it, because
//! each revision whose part changes has its neighbours looked at straight away.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::agenda::Key;
use crate::app::{App, AppId, Blocker, DependencyWait, PodState, WorkloadState};
use crate::gate::Availability;

/// What the state of its own App, and other Apps, mean for one revision now.
#[derive(Default)]
pub struct Ties {
    /// One of the Apps that need it up.
    pub needed_by: Option<Arc<str>>,
    /// The worst off of its dependencies, unless all are serving.
    pub awaited: Option<(Availability, Arc<str>)>,
    /// Another App can wake it, as a dependency or a fallback.
    pub named_by_others: bool,
    /// What keeps its App from being in service. Looked for only while it has a scale to lower.
    pub blocker: Option<Box<Blocker>>,
}

impl Ties {
    /// Makes a revision that waits for its dependencies look like one whose pods are not ready, so
    /// that holding, timeouts, scaling and detours treat the two alike.
    pub fn impose(&self, app: &App, workload: &mut Arc<WorkloadState>) {
        let Some((wait, (availability, name))) =
            app.spec.wait_for_dependencies.zip(self.awaited.as_ref())
        else {
            return;
        };
        let workload = Arc::make_mut(workload);
        for pod in workload.pods.iter_mut().filter(|pod| pod.state == PodState::Ready) {
            pod.state = PodState::Unready;
        }
        workload.on_hold = wait == DependencyWait::BeforeStart;
        workload.obstacle = Some(format!("waiting for {name}"));
        if *availability == Availability::Failed {
            workload.failure = Some(format!("{name}, which it waits for, fails to start"));
        }
    }
}

#[derive(Default)]
struct Dependants {
    all: BTreeSet<Key>,
    /// Each with the name of its App.
    up: BTreeMap<Key, Arc<str>>,
}

#[derive(Default)]
pub struct Dependencies {
    /// What was last noted of each revision that has dependencies.
    noted: HashMap<Key, (Rc<App>, bool)>,
    dependants: HashMap<AppId, Dependants>,
}

impl Dependencies {
    /// Takes a revision's App and whether the revision is up, or `None` once it is gone. Gives the
    /// Apps for which that is news.
    pub fn note(&mut self, key: Key, state: Option<(&Rc<App>, bool)>) -> Vec<AppId> {
        let state = state.filter(|(app, _)| !app.spec.depends_on.is_empty());
        let gist = |(app, up): (&Rc<App>, bool)| (Rc::as_ptr(app), up);
        if self.noted.get(&key).map(|(app, up)| gist((app, *up))) == state.map(gist) {
            return Vec::new();
        }
        let mut news = Vec::new();
        for id in self.noted.remove(&key).iter().flat_map(|(app, _)| app.dependencies()) {
            if let Some(Dependants { all, up }) = self.dependants.get_mut(&id) {
                up.remove(&key);
                if all.remove(&key) && all.is_empty() {
                    self.dependants.remove(&id);
                }
            }
            news.push(id);
        }
        let Some((app, is_up)) = state else { return news };
        for id in app.dependencies() {
            let Dependants { all, up } = self.dependants.entry(id.clone()).or_default();
            all.insert(key);
            up.extend(is_up.then(|| (key, app.id.name.clone())));
            news.push(id);
        }
        self.noted.insert(key, (app.clone(), is_up));
        news
    }

    pub fn dependants(&self, id: &AppId) -> impl Iterator<Item = Key> {
        self.dependants.get(id).into_iter().flat_map(|dependants| dependants.all.iter().copied())
    }

    /// For a revision of `app`. `standing` is `None` for an App that does not exist, which is
    /// reported rather than waited for.
    pub fn ties(&self, app: &App, availability: impl Fn(&AppId) -> Option<Availability>) -> Ties {
        let dependants = self.dependants.get(&app.id);
        let availabilities =
            app.dependencies().filter_map(|id| Some((availability(&id)?, id.name.clone())));
        Ties {
            needed_by: dependants.and_then(|dependants| dependants.up.values().next().cloned()),
            awaited: availabilities
                .filter(|(availability, _)| *availability != Availability::Serving)
                .min(),
            ..Ties::default()
        }
    }
}
