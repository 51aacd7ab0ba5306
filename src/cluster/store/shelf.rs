//! A store's index of one namespace.

use std::collections::btree_map::Range;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::{EVERYTHING, Listener};
use crate::cluster::objects::Object;

/// A key with this many listeners is as crowded as any, which bounds the time to count them.
const CROWD: usize = 64;

/// A key, and a number that tells its listeners apart.
pub(super) type Place = (Rc<str>, u64);

/// The objects and listeners of one namespace, by key.
pub(super) struct Shelf<T> {
    /// In order of UID. Most keys have one object, for which a map would be ten times as large.
    pub objects: HashMap<Box<str>, Vec<Rc<T>>>,
    pub listeners: BTreeMap<Place, Listener>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { objects: HashMap::new(), listeners: BTreeMap::new() }
    }
}

impl<T: Object> Shelf<T> {
    pub fn insert(&mut self, object: T) -> Vec<String> {
        let object = Rc::new(object);
        let mut keys = object.keys();
        if T::ONE_KEY {
            keys = self.least_crowded(keys).into_iter().collect();
        }
        keys.push(EVERYTHING.into());
        for key in &keys {
            let objects =
                self.objects.entry(key.as_str().into()).or_insert_with(|| Vec::with_capacity(1));
            match place(objects, &object.meta().uid) {
                Ok(at) => objects[at] = object.clone(),
                Err(at) => objects.insert(at, object.clone()),
            }
        }
        keys
    }

    pub fn remove(&mut self, uid: &str) -> Vec<String> {
        let Some(mut keys) = self.get(uid).map(|old| old.keys()) else { return Vec::new() };
        keys.push(EVERYTHING.into());
        keys.retain(|key| {
            let Some(objects) = self.objects.get_mut(&**key) else { return false };
            let Ok(at) = place(objects, uid) else { return false };
            objects.remove(at);
            if objects.is_empty() {
                self.objects.remove(&**key);
            }
            true
        });
        keys
    }

    pub fn get(&self, uid: &str) -> Option<&Rc<T>> {
        let all = self.objects.get(EVERYTHING)?;
        all.get(place(all, uid).ok()?)
    }

    pub fn least_crowded(&self, keys: impl IntoIterator<Item = String>) -> Option<String> {
        keys.into_iter().min_by_key(|key| {
            self.objects.get(&**key).map_or(0, Vec::len) + self.listening(key).take(CROWD).count()
        })
    }

    /// Those who listen to one key share its text.
    pub fn listen(&mut self, key: &str, listener: Listener) -> Place {
        let last = self.listening(key).next_back();
        let place = last.map_or_else(|| (key.into(), 0), |((key, n), _)| (key.clone(), n + 1));
        self.listeners.insert(place.clone(), listener);
        place
    }

    pub fn listening(&self, key: &str) -> Range<'_, Place, Listener> {
        let key = Rc::<str>::from(key);
        self.listeners.range((key.clone(), 0)..=(key, u64::MAX))
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.listeners.is_empty()
    }
}

fn place<T: Object>(objects: &[Rc<T>], uid: &str) -> Result<usize, usize> {
    objects.binary_search_by_key(&uid, |object| &object.meta().uid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::DirectService;

    #[test]
    fn the_services_of_many_releases_of_one_chart_do_not_pile_up_under_its_name() {
        let mut shelf = Shelf::<DirectService>::default();
        for n in 0..100 {
            let service = json!({
                "metadata": {"name": format!("pr-{n}-preview-app"), "uid": n.to_string()},
                "spec": {"selector": {"name": "preview-app", "release": format!("pr-{n}")}},
            });
            assert_eq!(shelf.insert(serde_json::from_value(service).unwrap()).len(), 2);
        }
        assert!(shelf.objects.iter().all(|(key, all)| &**key == EVERYTHING || all.len() == 1));
        assert_eq!(shelf.remove("50"), ["release=pr-50", EVERYTHING]);
        (0..100).for_each(|n| drop(shelf.remove(&n.to_string())));
        assert!(shelf.is_empty());
    }
}
