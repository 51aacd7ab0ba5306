//! The running revisions, and what becomes of each when its App changes.

pub mod agenda;
pub mod dependencies;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tracing::info;

use self::agenda::{Agenda, Key};
use self::dependencies::{Dependencies, Ties};
use super::operator::Operator;
use super::unit::backends::Backends;
use super::unit::pool::{Exit, Pool, Spec};
use super::unit::{Next, Unit};
use crate::app::{App, AppId, Blocker, Revision};
use crate::gate::{Availability, Gate};
use crate::status::StatusRegistry;

/// The ways in which a running unit can be the one that a revision means, best first. Pods count
/// for more than names, since a gate knows what is in flight on its pods.
const LIKENESS: [fn(&Pool, &Revision) -> bool; 3] = [
    |pool, new| pool.suits(new) && pool.spec.revision().name == new.name,
    |pool, new| pool.suits(new),
    |pool, new| pool.spec.revision().name == new.name,
];

pub struct Roster {
    pub agenda: Agenda,
    /// The Apps that are refused or out of service. Like the next, this needs no announcing, since
    /// a revision that has a scale to lower takes a step every second.
    pub blocked: HashMap<AppId, Blocker>,
    /// The Apps that are a dependency or a fallback of another.
    pub named: HashSet<AppId>,
    /// Boxed, since up to half of a map's places are empty.
    units: HashMap<Key, Box<Unit>>,
    /// Leaving units too, so that an edit that is undone finds them again.
    by_app: HashMap<AppId, Vec<Key>>,
    dependencies: Dependencies,
    backends: Backends,
    statuses: Arc<StatusRegistry>,
    operator: Option<Rc<Operator>>,
}

impl Roster {
    pub fn new(
        backends: Backends,
        statuses: Arc<StatusRegistry>,
        operator: Option<Rc<Operator>>,
    ) -> Self {
        let (agenda, blocked, named, units, by_app, dependencies) = Default::default();
        Self { agenda, blocked, named, units, by_app, dependencies, backends, statuses, operator }
    }

    /// Starts or edits an App, and gives the gate of each of its revisions.
    pub fn put(&mut self, now: Instant, app: &Rc<App>) -> Vec<Arc<Gate>> {
        let mut spare = self.by_app.remove(&app.id).unwrap_or_default();
        let mut heirs = vec![None; app.spec.revisions.len()];
        for alike in LIKENESS {
            for (heir, new) in heirs.iter_mut().zip(&app.spec.revisions) {
                if heir.is_none() {
                    let found = spare.iter().position(|key| alike(&self.units[key].pool, new));
                    *heir = found.map(|index| spare.remove(index));
                }
            }
        }
        self.dismiss(now, &spare, Exit::Removed);

        let mut gates = Vec::with_capacity(heirs.len());
        spare.reserve_exact(heirs.len());
        for (index, heir) in heirs.into_iter().enumerate() {
            let spec = Spec { app: app.clone(), index };
            let key = heir.unwrap_or_else(|| self.agenda.open());
            let unit = match self.units.remove(&key) {
                Some(mut unit) => {
                    unit.edit(now, spec, &mut self.backends);
                    unit
                }
                None => {
                    let bell = &self.agenda.bell;
                    Box::new(Unit::new(now, key, spec, bell, &self.statuses, &mut self.backends))
                }
            };
            gates.push(unit.gate().clone());
            self.units.insert(key, unit);
            self.agenda.by(key, now);
            spare.push(key);
        }
        self.by_app.insert(app.id.clone(), spare);
        gates
    }

    pub fn delete(&mut self, now: Instant, id: &AppId) {
        let keys = self.by_app.get(id).cloned().unwrap_or_default();
        self.dismiss(now, &keys, Exit::Deleted);
    }

    fn dismiss(&mut self, now: Instant, keys: &[Key], exit: Exit) {
        for key in keys {
            if let Some(unit) = self.units.get_mut(key) {
                unit.leave(now, exit);
                self.agenda.by(*key, now);
            }
        }
    }

    /// Steps the revisions that were due by `due`, but no more than `most`.
    pub fn step(&mut self, due: Instant, most: usize) {
        for _ in 0..most {
            let Some(key) = self.agenda.pop(due) else { return };
            let Some((ties, unit)) = self.ties(key).zip(self.units.get_mut(&key)) else { continue };
            let (now, stood) = (Instant::now(), unit.availability);
            unit.pool.ties = ties;
            let next = unit.step(now, self.operator.as_deref());
            if unit.urgent {
                self.agenda.shorten_pause(key, now);
            }
            if let Some(when) = unit.pool.schedule_due() {
                self.agenda.by(key, when);
            }
            let has_moved = unit.availability != stood;
            self.tell_neighbours(now, key, !matches!(next, Next::Never), has_moved);
            match next {
                Next::By(when) => self.agenda.by(key, when),
                Next::Asleep => self.agenda.end_pause(key),
                Next::Never => self.remove(key),
                Next::OnChange => {}
            }
        }
    }

    /// After a step, has those revisions looked at that it may concern: its dependencies, and its
    /// dependants if its standing has moved.
    fn tell_neighbours(&mut self, now: Instant, key: Key, remains: bool, has_moved: bool) {
        let Some(unit) = self.units.get(&key) else { return };
        let app = &unit.pool.spec.app;
        let needed = self.dependencies.note(key, remains.then_some((app, unit.up)));
        let dependencies = needed.iter().filter_map(|id| self.by_app.get(id)).flatten().copied();
        let dependants = has_moved.then(|| self.dependencies.dependants(&app.id));
        for neighbour in dependencies.chain(dependants.into_iter().flatten()) {
            self.agenda.by(neighbour, now);
        }
    }

    fn ties(&self, key: Key) -> Option<Ties> {
        let unit = self.units.get(&key)?;
        let pool = &unit.pool;
        let best_of = |id: &AppId| {
            let units = self.by_app.get(id)?.iter().filter_map(|key| self.units.get(key));
            let relied_on = units.filter(|unit| unit.pool.serves_dependants());
            relied_on.map(|unit| unit.availability.unwrap_or(Availability::Unready)).max()
        };
        let mut ties = self.dependencies.ties(&pool.spec.app, best_of);
        ties.needed_by.take_if(|_| !pool.serves_dependants());
        let id = &pool.spec.app.id;
        ties.named_by_others = self.named.contains(id);
        if unit.has_scale() {
            let in_cluster = || self.operator.as_ref()?.blocker(id);
            ties.blocker = self.blocked.get(id).cloned().or_else(in_cluster).map(Box::new);
        }
        Some(ties)
    }

    fn remove(&mut self, key: Key) {
        self.agenda.close(key);
        let Some(unit) = self.units.remove(&key) else { return };
        unit.close(Instant::now());
        let id = unit.pool.spec.id();
        info!(revision = %id, "removed");
        if let Some(keys) = self.by_app.get_mut(&id.app) {
            keys.retain(|other| *other != key);
            if keys.is_empty() {
                self.by_app.remove(&id.app);
            }
        }
    }

    pub fn tidy(&mut self) {
        self.backends.forget_unused();
        self.statuses.tidy();
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.units.values().map(|unit| &unit.pool)
    }
}
