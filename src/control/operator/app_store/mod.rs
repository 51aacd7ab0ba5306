//! Which version of each App is served, and on which port, worked out from the cluster alone.
//!
//! What statuses record stands, the oldest App first. Then specs that differ from the record make
//! their claims, in the order they were written. Since no history enters into this, replicas that
//! see the same objects agree, and so does one that has just started.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::app::{App, AppId};
use crate::cluster::AppObject;
use crate::control::claims::{ServedApps, Update, Verdicts};
use crate::status::Problem;

pub struct AppStore {
    served_apps: ServedApps,
    objects: HashMap<AppId, Rc<AppObject>>,
    /// The Apps whose spec or record is not what stands. Only these can be moved by a change to
    /// another, so a review need not look at the rest.
    unsettled: BTreeSet<AppId>,
    invalid: BTreeSet<AppId>,
    /// Those who have recorded each port, the oldest first.
    ports: HashMap<u16, BTreeSet<(Box<str>, AppId)>>,
}

impl AppStore {
    pub fn new(allow_shared_hosts: bool) -> Self {
        let (objects, unsettled, invalid, ports) = Default::default();
        Self {
            served_apps: ServedApps::new(allow_shared_hosts),
            objects,
            unsettled,
            invalid,
            ports,
        }
    }

    pub fn object(&self, id: &AppId) -> Option<&Rc<AppObject>> {
        self.objects.get(id)
    }

    pub fn served(&self, id: &AppId) -> Option<&Rc<App>> {
        self.served_apps.served(id)
    }

    /// The App's recorded port, unless an older App has recorded it too.
    pub fn port(&self, id: &AppId) -> Option<u16> {
        let port = self.objects.get(id)?.status.service_port?;
        self.ports.get(&port)?.first().filter(|(_, holder)| holder == id).map(|_| port)
    }

    pub fn is_taken(&self, port: u16) -> bool {
        self.ports.contains_key(&port)
    }

    /// `None` if nothing can have changed for the proxy, as after most writes of a status.
    pub fn review(&mut self, changes: &[(AppId, Option<Rc<AppObject>>)]) -> Option<Update> {
        let (mut touched, mut moved) = (BTreeSet::new(), BTreeSet::new());
        for (id, new) in changes {
            let old = self.objects.remove(id);
            self.move_port(id, old.as_deref(), new.as_deref(), &mut moved);
            if !self.is_echo(id, old.as_deref(), new.as_deref()) {
                touched.insert(id.clone());
            }
            self.invalid.remove(id);
            let Some(new) = new else { continue };
            self.objects.insert(id.clone(), new.clone());
            self.invalid.extend(new.wanted.is_err().then(|| id.clone()));
        }
        if touched.is_empty() && moved.is_empty() {
            return None;
        }
        touched.append(&mut self.unsettled);
        let mut verdicts = self.settle(touched);
        for id in &self.invalid {
            let faults = self.objects[id].wanted.as_ref().err().into_iter().flatten();
            verdicts.refused.extend(faults.map(|fault| Problem::new(Some(id), fault.clone())));
        }
        moved.extend(verdicts.accepted.iter().map(|app| app.id.clone()));
        let ports = moved.into_iter().map(|id| (id.clone(), self.port(&id))).collect();
        Some(Update { verdicts, ports })
    }

    /// Whether a change leaves every claim as it is: at most it records what is being served.
    fn is_echo(&mut self, id: &AppId, old: Option<&AppObject>, new: Option<&AppObject>) -> bool {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.wanted == new.wanted) else {
            return false;
        };
        let served = self.served_apps.served(id);
        if new.recorded.as_ref() == served && new.wanted.as_ref().ok() == served {
            self.unsettled.remove(id);
            return true;
        }
        old.recorded == new.recorded
    }

    fn move_port(
        &mut self,
        id: &AppId,
        old: Option<&AppObject>,
        new: Option<&AppObject>,
        moved: &mut BTreeSet<AppId>,
    ) {
        let entry = |object: &AppObject| {
            Some((object.status.service_port?, (object.created.clone(), id.clone())))
        };
        let (old, new) = (old.and_then(entry), new.and_then(entry));
        if old == new {
            return;
        }
        for (entry, stays) in [(old, false), (new, true)] {
            let Some((port, holder)) = entry else { continue };
            let holders = self.ports.entry(port).or_default();
            holders.insert(holder.clone());
            moved.extend(holders.iter().map(|(_, id)| id.clone()));
            if !stays && holders.remove(&holder) && holders.is_empty() {
                self.ports.remove(&port);
            }
        }
    }

    fn settle(&mut self, mut touched: BTreeSet<AppId>) -> Verdicts {
        let mut before = BTreeMap::new();
        let mut overruled = self.reinstate(&touched, &mut before);
        if !overruled.is_empty() {
            // Records disagree, and the younger of two may be among the settled.
            touched.extend(self.objects.keys().cloned());
            overruled = self.reinstate(&touched, &mut before);
        }
        self.unsettled.clone_from(&overruled);

        let mut edits = Vec::new();
        for object in touched.iter().filter_map(|id| self.objects.get(id)) {
            let Ok(wanted) = &object.wanted else { continue };
            if self.served_apps.served(&wanted.id) != Some(wanted) {
                self.unsettled.insert(wanted.id.clone());
                edits.push((object.meta.resource_version.parse::<u64>().ok(), wanted.clone()));
            }
        }
        edits.sort_by_key(|(version, _)| *version);
        let refused =
            self.served_apps.admit(edits.into_iter().map(|(_, app)| app).collect()).refused;

        let mut verdicts = Verdicts { refused, ..Verdicts::default() };
        // An edit made while no replica ran still has to retire the revisions that it removed.
        let unseen = before.iter().filter(|(id, old)| old.is_none() && !overruled.contains(id));
        let records = unseen.filter_map(|(id, _)| self.objects.get(id)?.recorded.clone());
        verdicts
            .accepted
            .extend(records.filter(|old| self.served_apps.served(&old.id) != Some(old)));
        for (id, old) in before {
            match self.served_apps.served(&id) {
                new if new == old.as_ref() => {}
                Some(new) => verdicts.accepted.push(new.clone()),
                None => verdicts.deleted.push(id),
            }
        }
        verdicts
    }

    /// Takes `ids` back to what their statuses record, and gives those whose record cannot stand.
    fn reinstate(
        &mut self,
        ids: &BTreeSet<AppId>,
        before: &mut BTreeMap<AppId, Option<Rc<App>>>,
    ) -> BTreeSet<AppId> {
        for id in ids {
            let served = self.served_apps.withdraw(id);
            before.entry(id.clone()).or_insert(served);
        }
        let mut objects: Vec<_> = ids.iter().filter_map(|id| self.objects.get(id)).collect();
        objects.sort_by_key(|object| &object.created);
        let records = objects.into_iter().filter_map(|object| object.recorded.clone()).collect();
        self.served_apps.admit(records).refused.iter().filter_map(Problem::subject).collect()
    }
}
