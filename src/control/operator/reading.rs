//! Follows the Apps in the cluster, and says what the proxy has to change.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::service::View;
use super::{Books, Operator};
use crate::app::AppId;
use crate::cluster::{AppObject, Feed, Health};
use crate::control::claims::Update;
use crate::status::Problem;

/// Each update rebuilds the routing table, so the more Apps there are, the more changes share one.
const PAUSE_PER_APP: Duration = Duration::from_micros(25);

pub struct Reader {
    pub operator: Rc<Operator>,
    feed: Feed<AppObject>,
    changed: Rc<Notify>,
    not_before: Instant,
    /// The namespaces that have been listed, or `None` for all.
    listed: BTreeSet<Option<String>>,
    complete: bool,
    /// Why Apps cannot be read.
    troubles: BTreeMap<Option<String>, String>,
}

impl Reader {
    pub fn new(operator: Rc<Operator>) -> Self {
        let changed = Rc::new(Notify::new());
        let bell = changed.clone();
        let feed = operator.cluster.apps(Rc::new(move || bell.notify_one()));
        let (listed, troubles) = Default::default();
        let not_before = Instant::now();
        Self { operator, feed, changed, not_before, listed, complete: false, troubles }
    }

    /// Whether every App has been read. No update comes before that, since a claim could be missed.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn troubles(&self) -> impl Iterator<Item = Problem> {
        self.troubles.values().map(|text| Problem::new(None, text.clone()))
    }

    /// Ends when there is an update, or with `None` when only the troubles have changed.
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

    /// Gives whether the troubles have changed.
    fn check_health(&mut self) -> bool {
        let (before, watches) = (std::mem::take(&mut self.troubles), self.feed.health());
        for (scope, health) in &watches {
            match health {
                Health::Live => _ = self.listed.insert(scope.clone()),
                Health::Down { why, .. } => {
                    _ = self.troubles.insert(scope.clone(), trouble(scope, why))
                }
                Health::Starting | Health::Behind => {}
            }
        }
        self.complete = self.listed.len() == watches.len();
        before != self.troubles
    }

    fn review(&mut self) -> Option<Update> {
        let mut changes = self.feed.take_changes();
        for (id, object) in &mut changes {
            object.take_if(|object| object.terminating);
            // The books then share the App's own copy of its name.
            if let Some(app) = object.as_ref().and_then(|object| object.wanted.as_ref().ok()) {
                id.clone_from(&app.id);
            }
        }
        let mut books = self.operator.books.borrow_mut();
        let update = books.ledger.review(&changes);
        let mut ids: BTreeSet<_> = changes.iter().map(|(id, _)| id).collect();
        if let Some(Update { verdicts, ports }) = &update {
            ids.extend(ports.keys().chain(&verdicts.deleted));
            self.not_before = Instant::now() + PAUSE_PER_APP * books.cases.len() as u32;
        }
        ids.into_iter().for_each(|id| self.operator.file(&mut books, id));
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
    /// Brings an App's case into line with the ledger.
    fn file(&self, Books { ledger, cases, .. }: &mut Books, id: &AppId) {
        let Some(object) = ledger.object(id) else {
            cases.remove(id);
            return;
        };
        let (case, served) = (cases.entry(id.clone()).or_default(), ledger.served(id));
        let revisions = served.map_or(&[][..], |app| &app.spec.revisions);
        case.revisions.retain(|each| revisions.iter().any(|revision| revision.name == each.name()));

        let name = served.and_then(|app| app.spec.service.as_ref()).map(|service| &*service.name);
        let (lanes, app) = ([self.statuses.clone(), self.services.clone()], id.clone());
        let on_change: Rc<dyn Fn()> =
            Rc::new(move || lanes.iter().for_each(|lane| lane.push(&app)));
        // A recorded port means that objects may be left from a version that had a Service.
        case.service = (name.is_some() || object.status.service_port.is_some())
            .then(|| Box::new(View::new(self.cluster.services(), &object.meta, name, &on_change)));
        on_change();
    }
}
