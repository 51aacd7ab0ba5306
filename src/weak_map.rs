//! A map whose values last only as long as somebody holds them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::{Rc, Weak};

pub struct WeakMap<K, V>(RefCell<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Rc<V>) -> Rc<V> {
        let mut map = self.0.borrow_mut();
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Sweeping only when the map is full, and leaving it half empty, keeps insertion cheap.
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            let live = map.len();
            map.reserve(live);
        }
        let value = make();
        map.insert(key, Rc::downgrade(&value));
        value
    }
}
