//! The cached objects of one namespace, and the handlers to call when they change.

use std::collections::btree_map::Range;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::cluster::objects::Object;
use crate::sync::OnChange;

/// The key that every object in a namespace has.
pub const EVERYTHING: &str = "";
/// A key that no object has.
pub const NOTHING: &str = " ";
/// At most this many handlers of a key are counted, which bounds the time to compare keys.
const MOST_COUNTED: usize = 64;

/// A key, and a number that tells its handlers apart.
pub type HandlerId = (Rc<str>, u64);

pub struct NamespaceIndex<T> {
    /// Each key's objects are sorted by UID. Most keys have one object, for which a map would be
    /// ten times as large.
    pub objects: HashMap<Box<str>, Vec<Rc<T>>>,
    pub handlers: BTreeMap<HandlerId, OnChange>,
}

impl<T> Default for NamespaceIndex<T> {
    fn default() -> Self {
        Self { objects: HashMap::new(), handlers: BTreeMap::new() }
    }
}

impl<T: Object> NamespaceIndex<T> {
    pub fn insert(&mut self, object: T) -> Vec<String> {
        let object = Rc::new(object);
        let mut keys = object.keys();
        if T::ONE_KEY {
            keys = self.least_used(keys).into_iter().collect();
        }
        keys.push(EVERYTHING.into());
        for key in &keys {
            let objects =
                self.objects.entry(key.as_str().into()).or_insert_with(|| Vec::with_capacity(1));
            match position(objects, &object.meta().uid) {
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
            let Ok(at) = position(objects, uid) else { return false };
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
        all.get(position(all, uid).ok()?)
    }

    pub fn least_used(&self, keys: impl IntoIterator<Item = String>) -> Option<String> {
        keys.into_iter().min_by_key(|key| {
            self.objects.get(&**key).map_or(0, Vec::len)
                + self.handlers_of(key).take(MOST_COUNTED).count()
        })
    }

    /// The handlers of one key share its allocation.
    pub fn add_handler(&mut self, key: &str, handler: OnChange) -> HandlerId {
        let last = self.handlers_of(key).next_back();
        let id = last.map_or_else(|| (key.into(), 0), |((key, n), _)| (key.clone(), n + 1));
        self.handlers.insert(id.clone(), handler);
        id
    }

    pub fn handlers_of(&self, key: &str) -> Range<'_, HandlerId, OnChange> {
        let key = Rc::<str>::from(key);
        self.handlers.range((key.clone(), 0)..=(key, u64::MAX))
    }

    pub fn has_handlers(&self) -> bool {
        !self.handlers.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.handlers.is_empty()
    }
}

fn position<T: Object>(objects: &[Rc<T>], uid: &str) -> Result<usize, usize> {
    objects.binary_search_by_key(&uid, |object| &object.meta().uid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::ServiceSelector;

    #[test]
    fn the_services_of_many_releases_of_one_chart_do_not_pile_up_under_its_name() {
        let mut index = NamespaceIndex::<ServiceSelector>::default();
        for n in 0..100 {
            let service = json!({
                "metadata": {"name": format!("pr-{n}-preview-app"), "uid": n.to_string()},
                "spec": {"selector": {"name": "preview-app", "release": format!("pr-{n}")}},
            });
            assert_eq!(index.insert(serde_json::from_value(service).unwrap()).len(), 2);
        }
        assert!(index.objects.iter().all(|(key, all)| &**key == EVERYTHING || all.len() == 1));
        assert_eq!(index.remove("50"), ["release=pr-50", EVERYTHING]);
        (0..100).for_each(|n| drop(index.remove(&n.to_string())));
        assert!(index.is_empty());
    }
}
