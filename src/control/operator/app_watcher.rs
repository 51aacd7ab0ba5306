//! Follows the Apps in the cluster, and says what the proxy has to change.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::service::ServiceWatch;
use super::{Operator, OperatorState};
use crate::app::AppId;
use crate::cluster::{AppObject, Feed, Health};
use crate::control::claims::Update;
use crate::status::Problem;

/// Each update rebuilds the routing table, so the more Apps there are, the more changes share one.
const PAUSE_PER_APP: Duration = Duration::from_micros(25);

pub struct AppWatcher {
    pub operator: Rc<Operator>,
    feed: Feed<AppObject>,
    changed: Rc<Notify>,
    not_before: Instant,
    /// The namespaces that have been listed, or `None` for all.
    listed: BTreeSet<Option<String>>,
    complete: bool,
    /// Why Apps cannot be read.
    errors: BTreeMap<Option<String>, String>,
}

impl AppWatcher {
    pub fn new(operator: Rc<Operator>) -> Self {
        let changed = Rc::new(Notify::new());
        let bell = changed.clone();
        let feed = operator.cluster.apps(Rc::new(move || bell.notify_one()));
        let (listed, errors) = Default::default();
        let not_before = Instant::now();
        Self { operator, feed, changed, not_before, listed, complete: false, errors }
    }

    /// Whether every App has been read. No update comes before that, since a claim could be missed.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn errors(&self) -> impl Iterator<Item = Problem> {
        self.errors.values().map(|text| Problem::new(None, text.clone()))
    }

    /// Ends when there is an update, or with `None` when only the errors have changed.
    pub async fn next(&mut self) -> Option<Update> {
        loop {
            if Instant::now() < self.not_before {
                sleep_until(self.not_before).await;
            }
            self.changed.notified().await;
            let was_complete = self.complete;
            let troubled = self.check_health();
            let update = self.complete.then(|| self.review()).flatten();
            let update = update.or((self.complete != was_complete).then(Update::default));
            if update.is_some() || troubled {
                return update;
            }
        }
    }

    /// Gives whether the errors have changed.
    fn check_health(&mut self) -> bool {
        let (before, watches) = (std::mem::take(&mut self.errors), self.feed.health());
        for (scope, health) in &watches {
            match health {
                Health::Live => _ = self.listed.insert(scope.clone()),
                Health::Down { why, .. } => {
                    _ = self.errors.insert(scope.clone(), trouble(scope, why))
                }
                Health::Starting | Health::Behind => {}
            }
        }
        self.complete = self.listed.len() == watches.len();
        before != self.errors
    }

    fn review(&mut self) -> Option<Update> {
        let mut changes = self.feed.take_changes();
        for (id, object) in &mut changes {
            object.take_if(|object| object.terminating);
            // The state then share the App's own copy of its name.
            if let Some(app) = object.as_ref().and_then(|object| object.wanted.as_ref().ok()) {
                id.clone_from(&app.id);
            }
        }
        let mut state = self.operator.state.borrow_mut();
        let update = state.store.review(&changes);
        let mut ids: BTreeSet<_> = changes.iter().map(|(id, _)| id).collect();
        if let Some(Update { verdicts, ports }) = &update {
            ids.extend(ports.keys().chain(&verdicts.deleted));
            self.not_before = Instant::now() + PAUSE_PER_APP * state.apps.len() as u32;
        }
        ids.into_iter().for_each(|id| self.operator.file(&mut state, id));
        update
    }
}

fn trouble(scope: &Option<String>, why: &str) -> String {
    match scope {
        Some(namespace) => format!("cannot read the Apps in namespace {namespace}: {why}"),
        None => format!("cannot read the Apps: {why}"),
    }
}

impl Operator {
    /// Brings an App's app_state into line with the store.
    fn file(&self, OperatorState { store, apps, .. }: &mut OperatorState, id: &AppId) {
        let Some(object) = store.object(id) else {
            apps.remove(id);
            return;
        };
        let (app_state, served) = (apps.entry(id.clone()).or_default(), store.served(id));
        let revisions = served.map_or(&[][..], |app| &app.spec.revisions);
        app_state
            .revisions
            .retain(|each| revisions.iter().any(|revision| revision.name == each.name()));

        let name = served.and_then(|app| app.spec.service.as_ref()).map(|service| &*service.name);
        let (queues, app) = ([self.statuses.clone(), self.services.clone()], id.clone());
        let on_change: Rc<dyn Fn()> =
            Rc::new(move || queues.iter().for_each(|queue| queue.push(&app)));
        // A recorded port means that objects may be left from a version that had a Service.
        app_state.service = (name.is_some() || object.status.service_port.is_some()).then(|| {
            Box::new(ServiceWatch::new(self.cluster.services(), &object.meta, name, &on_change))
        });
        on_change();
    }
}
