//! Runs the watches of one kind for as long as anything reads its cache.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use kube::core::ApiResource;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::cache::{Cache, Health, Scope};
use super::watcher::Watcher;
use crate::cluster::discovery::Discovery;
use crate::cluster::{Api, ApiError, Object};
use crate::sync::{Task, spawn_scoped};
use crate::weak_map::WeakMap;

/// When the last confirmation of a whole namespace began, and its outcome.
type LastConfirmation = Mutex<Option<(Instant, Result<(), ApiError>)>>;

pub struct Informer<T> {
    pub api: Rc<Api>,
    pub cache: Cache<T>,
    /// A namespace has an entry while a confirmation of it is under way.
    pub(super) confirmations: WeakMap<String, LastConfirmation>,
    discovery: Rc<Discovery>,
    cluster_wide: Cell<bool>,
    watches: RefCell<HashMap<Scope, Watch>>,
}

struct Watch {
    relist: Rc<Notify>,
    _task: Task,
}

impl<T: Object> Informer<T> {
    pub fn new(
        api: &Rc<Api>,
        discovery: &Rc<Discovery>,
        resource: ApiResource,
        wide: bool,
    ) -> Rc<Self> {
        Rc::new(Self {
            api: api.clone(),
            cache: Cache::new(resource),
            confirmations: WeakMap::default(),
            discovery: discovery.clone(),
            cluster_wide: Cell::new(wide),
            watches: RefCell::default(),
        })
    }

    /// The scope of the watch that covers `namespace`.
    pub fn scope(&self, namespace: &str) -> Scope {
        (!self.cluster_wide.get()).then(|| namespace.into())
    }

    pub fn health(&self, namespace: &str) -> Health {
        self.cache.health.borrow().get(&self.scope(namespace)).cloned().unwrap_or(Health::Starting)
    }

    /// Requests a new list, because the watch seems to have missed an event.
    pub fn relist(&self, namespace: &str) {
        if let Some(watch) = self.watches.borrow().get(&self.scope(namespace)) {
            watch.relist.notify_one();
        }
    }

    pub fn ensure_watch(self: &Rc<Self>, scope: Scope) {
        self.watches.borrow_mut().entry(scope.clone()).or_insert_with(|| {
            self.cache.health.borrow_mut().insert(scope.clone(), Health::Starting);
            let (this, relist) = (self.clone(), Rc::new(Notify::new()));
            let requested = relist.clone();
            let _task = spawn_scoped(async move {
                Watcher::new(&this.api, &this.discovery, &this.cache, scope).run(&requested).await;
                this.watch_by_namespace();
            });
            Watch { relist, _task }
        });
    }

    /// Ends the watch that covers `namespace` if it has no subscription left.
    pub fn stop_watch_if_unused(&self, namespace: &str) {
        let scope = self.scope(namespace);
        let is_used = self.cache.with_index(namespace, |index| index.has_handlers())
            || (scope.is_none() && self.cache.indexes.borrow().values().any(|i| i.has_handlers()));
        if !is_used {
            self.watches.borrow_mut().remove(&scope);
            self.cache.health.borrow_mut().remove(&scope);
            self.cache.replace(&scope, Vec::new());
        }
    }

    /// Replaces the watch of the whole cluster with one for each namespace that is in use.
    fn watch_by_namespace(self: &Rc<Self>) {
        self.cluster_wide.set(false);
        self.watches.borrow_mut().clear();
        self.cache.health.borrow_mut().clear();
        let mut indexes = self.cache.indexes.borrow_mut();
        indexes.retain(|_, index| index.has_handlers());
        indexes.keys().for_each(|namespace| self.ensure_watch(Some(namespace.clone())));
    }
}
