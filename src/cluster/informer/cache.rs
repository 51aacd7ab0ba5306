//! A copy of one kind's objects, indexed so that an event reaches only the handlers it concerns.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use kube::core::{ApiResource, Request};

use super::index::{EVERYTHING, HandlerId, NamespaceIndex};
use crate::app::AppId;
use crate::cluster::{Object, requests};
use crate::sync::OnChange;

/// What one watch covers: one namespace, or all of them.
pub type Scope = Option<String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first list has not come yet.
    Starting,
    Live,
    /// The watch was interrupted, and is being resumed.
    Behind,
    /// The watch cannot be resumed. The server has `refused` it, or else is unreachable or busy.
    Down {
        why: String,
        refused: bool,
    },
}

pub struct Cache<T> {
    pub resource: RefCell<ApiResource>,
    pub indexes: RefCell<HashMap<String, NamespaceIndex<T>>>,
    /// This has an entry for each watch that runs.
    pub health: RefCell<HashMap<Scope, Health>>,
    /// This is set if a change queue reads the cache. It is called for every change, in any
    /// namespace.
    pub queue_handler: OnceCell<OnChange>,
    /// These objects have changed since the change queue was last read.
    pub queued: RefCell<BTreeSet<AppId>>,
}

impl<T: Object> Cache<T> {
    pub fn new(resource: ApiResource) -> Self {
        let (indexes, health, queue_handler, queued) = Default::default();
        Self { resource: resource.into(), indexes, health, queue_handler, queued }
    }

    pub fn objects(&self, namespace: &str, key: &str) -> Vec<Rc<T>> {
        self.with_index(namespace, |index| index.objects.get(key).cloned().unwrap_or_default())
    }

    pub fn requests(&self, namespace: Option<&str>) -> Request {
        requests(&self.resource.borrow(), namespace)
    }

    pub fn kind(&self) -> String {
        self.resource.borrow().kind.clone()
    }

    pub fn has_change_queue(&self) -> bool {
        self.queue_handler.get().is_some()
    }

    pub fn with_index<R>(
        &self,
        namespace: &str,
        work: impl FnOnce(&mut NamespaceIndex<T>) -> R,
    ) -> R {
        let mut indexes = self.indexes.borrow_mut();
        let index = indexes.entry(namespace.into()).or_default();
        let result = work(index);
        if index.is_empty() {
            indexes.remove(namespace);
        }
        result
    }

    fn queue_change(&self, object: &T) {
        if let Some(handler) = self.queue_handler.get() {
            let meta = object.meta();
            self.queued.borrow_mut().insert(AppId::new(&meta.namespace, &meta.name));
            handler();
        }
    }

    /// Replaces all objects in `scope`, which also removes those whose deletion was missed. The
    /// handlers are called later, by [`Self::set_health`].
    pub fn replace(&self, scope: &Scope, objects: Vec<T>) {
        let clear = |index: &mut NamespaceIndex<T>| {
            let all = index.objects.get(EVERYTHING).into_iter().flatten();
            all.for_each(|object| self.queue_change(object));
            index.objects.clear();
        };
        match scope {
            Some(namespace) => self.with_index(namespace, clear),
            None => self.indexes.borrow_mut().retain(|_, index| {
                clear(index);
                !index.is_empty()
            }),
        }
        for object in objects {
            self.queue_change(&object);
            let namespace = object.meta().namespace.clone();
            self.with_index(&namespace, |index| index.insert(object));
        }
    }

    /// Applies one event of a watch.
    pub fn apply(&self, object: T, deleted: bool) {
        self.queue_change(&object);
        let namespace = object.meta().namespace.clone();
        let handlers = self.with_index(&namespace, |index| {
            let mut keys = index.remove(&object.meta().uid);
            if !deleted {
                keys.extend(index.insert(object));
            }
            keys.sort_unstable();
            keys.dedup();
            cloned(keys.iter().flat_map(|key| index.handlers_of(key)))
        });
        handlers.iter().for_each(|handler| handler());
    }

    /// Calls every handler in `scope` if its health has changed, or if it was `relisted`.
    pub fn set_health(&self, scope: &Scope, health: Health, relisted: bool) {
        if let Some(current) = self.health.borrow_mut().get_mut(scope) {
            if *current == health && !relisted {
                return;
            }
            *current = health;
        }
        let handlers = match scope {
            Some(namespace) => self.with_index(namespace, |index| cloned(&index.handlers)),
            None => cloned(self.indexes.borrow().values().flat_map(|index| &index.handlers)),
        };
        self.queue_handler.get().into_iter().chain(&handlers).for_each(|handler| handler());
    }
}

/// Handlers read the cache, so they must be called after its borrow has ended.
fn cloned<'a>(handlers: impl IntoIterator<Item = (&'a HandlerId, &'a OnChange)>) -> Vec<OnChange> {
    handlers.into_iter().map(|(_, handler)| handler.clone()).collect()
}
