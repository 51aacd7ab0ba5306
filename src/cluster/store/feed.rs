//! Every object of a kind, for a reader that wants to know which ones have changed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Health, Listener, Scope, Store};
use crate::app::AppId;
use crate::cluster::objects::{Meta, Object, latest};

/// Notes what a store's watches bring.
pub(super) struct Tap {
    changed: RefCell<BTreeSet<AppId>>,
    pub on_change: Listener,
}

impl Tap {
    /// Whether the reader has yet to take a change of this object.
    pub fn has_unread(&self, namespace: &str, name: &str) -> bool {
        self.changed.borrow().contains(&AppId::new(namespace, name))
    }

    pub fn note(&self, meta: &Meta) {
        self.changed.borrow_mut().insert(AppId::new(&meta.namespace, &meta.name));
        (self.on_change)();
    }
}

/// Its watches run for as long as the control thread does.
pub struct Feed<T> {
    store: Rc<Store<T>>,
}

impl<T: Object> Feed<T> {
    /// Watches `namespaces`, or the whole cluster if there are none.
    pub(in crate::cluster) fn new(
        store: Rc<Store<T>>,
        namespaces: &[String],
        on_change: Listener,
    ) -> Self {
        store.tap.get_or_init(|| Tap { changed: RefCell::default(), on_change });
        let everywhere = namespaces.is_empty().then_some(None);
        for scope in namespaces.iter().cloned().map(Some).chain(everywhere) {
            store.join(scope, 1);
        }
        Self { store }
    }

    /// The names that have changed since the last call, each with the object that has it now.
    pub fn take_changes(&self) -> Vec<(AppId, Option<Rc<T>>)> {
        let changed = self.store.tap.get().map(|tap| tap.changed.take()).unwrap_or_default();
        let shelves = self.store.shelves.borrow();
        let object = |id: &AppId| latest(shelves.get(&*id.namespace)?.objects.get(&*id.name)?);
        changed.into_iter().map(|id| (id.clone(), object(&id))).collect()
    }

    /// Of each watch, with its namespace unless it covers them all.
    pub fn health(&self) -> Vec<(Scope, Health)> {
        let watches = self.store.watches.borrow();
        watches.iter().map(|(scope, watch)| (scope.clone(), watch.health.clone())).collect()
    }
}
