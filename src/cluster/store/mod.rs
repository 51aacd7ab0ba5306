//! A copy of one kind's objects, indexed so that an event reaches only those it concerns.

mod confirm;
mod feed;
mod shelf;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

pub use confirm::Confirmation;
pub use feed::Feed;

use super::discovery::Discovery;
use super::kind::{Kind, Resource};
use super::objects::Object;
use super::weak_map::WeakMap;
use super::{Api, watch};
use crate::app::NAMESPACES;
use crate::sync::{Task, spawn_scoped};
use confirm::Confirmed;
use feed::Tap;
use shelf::{Place, Shelf};

/// The key that every object in a namespace has.
pub(super) const EVERYTHING: &str = "";
/// A key that no object has.
pub(super) const NOTHING: &str = " ";

pub(super) type Listener = Rc<dyn Fn()>;
/// One namespace, or all of them.
pub(super) type Scope = Option<String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first list has not come yet.
    Starting,
    Live,
    /// The watch was interrupted, and is being taken up again.
    Behind,
    /// It cannot be taken up. The server has `refused` it, or else is away or busy.
    Down {
        why: String,
        refused: bool,
    },
}

pub(super) struct Store<T> {
    pub api: Rc<Api>,
    pub discovery: Rc<Discovery>,
    pub kind: Kind,
    /// Known before any object is.
    pub resource: RefCell<Option<Resource>>,
    wide: Cell<bool>,
    shelves: RefCell<HashMap<String, Shelf<T>>>,
    watches: RefCell<HashMap<Scope, Watch>>,
    tap: OnceCell<Tap>,
    /// By namespace, while a confirmation of it is under way.
    confirmed: WeakMap<String, Confirmed>,
}

struct Watch {
    health: Health,
    subscribers: usize,
    doubted: Rc<Notify>,
    _task: Task,
}

fn copies<'a>(listeners: impl IntoIterator<Item = (&'a Place, &'a Listener)>) -> Vec<Listener> {
    listeners.into_iter().map(|(_, listener)| listener.clone()).collect()
}

impl<T: Object> Store<T> {
    pub fn new(api: &Rc<Api>, discovery: &Rc<Discovery>, kind: Kind, wide: bool) -> Rc<Self> {
        Rc::new(Self {
            api: api.clone(),
            discovery: discovery.clone(),
            kind,
            resource: RefCell::default(),
            wide: Cell::new(wide),
            shelves: RefCell::default(),
            watches: RefCell::default(),
            tap: OnceCell::new(),
            confirmed: WeakMap::default(),
        })
    }

    pub fn subscribe(self: &Rc<Self>, namespace: &str, key: &str, to: Listener) -> Subscription<T> {
        let place = self.with_shelf(namespace, |shelf| shelf.listen(key, to));
        self.join(self.scope(namespace), 1);
        Subscription { store: self.clone(), namespace: NAMESPACES.intern(namespace), place }
    }

    fn scope(&self, namespace: &str) -> Scope {
        (!self.wide.get()).then(|| namespace.into())
    }

    pub fn health(&self, namespace: &str) -> Health {
        self.with_watch(namespace, |watch| watch.health.clone()).unwrap_or(Health::Starting)
    }

    pub fn objects(&self, namespace: &str, key: &str) -> Vec<Rc<T>> {
        self.with_shelf(namespace, |shelf| shelf.objects.get(key).cloned().unwrap_or_default())
    }

    fn collection(&self, namespace: &str) -> Option<String> {
        Some(self.resource.borrow().as_ref()?.collection(Some(namespace)))
    }

    fn doubt(&self, namespace: &str) {
        self.with_watch(namespace, |watch| watch.doubted.notify_one());
    }

    fn with_watch<R>(&self, namespace: &str, read: impl FnOnce(&Watch) -> R) -> Option<R> {
        self.watches.borrow().get(&self.scope(namespace)).map(read)
    }

    fn with_shelf<R>(&self, namespace: &str, work: impl FnOnce(&mut Shelf<T>) -> R) -> R {
        let mut shelves = self.shelves.borrow_mut();
        let shelf = shelves.entry(namespace.into()).or_default();
        let result = work(shelf);
        if shelf.is_empty() {
            shelves.remove(namespace);
        }
        result
    }

    fn join(self: &Rc<Self>, scope: Scope, subscribers: usize) {
        let mut watches = self.watches.borrow_mut();
        let watch = watches.entry(scope.clone()).or_insert_with(|| {
            let doubted = Rc::new(Notify::new());
            let task = spawn_scoped(watch::run(self.clone(), scope, doubted.clone()));
            Watch { health: Health::Starting, subscribers: 0, doubted, _task: task }
        });
        watch.subscribers += subscribers;
    }

    fn leave(&self, scope: &Scope) {
        let mut watches = self.watches.borrow_mut();
        let Some(watch) = watches.get_mut(scope) else { return };
        watch.subscribers -= 1;
        if watch.subscribers == 0 {
            watches.remove(scope);
            self.replace(scope, Vec::new());
        }
    }

    /// A feed is not told which namespaces are in use, so it needs the whole cluster.
    pub fn can_narrow(&self) -> bool {
        self.tap.get().is_none()
    }

    fn note(&self, object: &T) {
        self.tap.get().inspect(|tap| tap.note(object.meta()));
    }

    /// Trades the watch over the whole cluster for one in each namespace that is in use.
    pub fn narrow(self: &Rc<Self>) {
        self.wide.set(false);
        self.watches.borrow_mut().clear();
        self.shelves.borrow_mut().retain(|namespace, shelf| {
            let subscribers = shelf.listeners.len();
            if subscribers > 0 {
                self.join(Some(namespace.clone()), subscribers);
            }
            subscribers > 0
        });
    }

    /// Swaps in a whole list, which is how deletions that no event reported are found. The
    /// listeners hear of it with the next change of health.
    pub fn replace(&self, scope: &Scope, objects: Vec<T>) {
        let clear = |shelf: &mut Shelf<T>| {
            let all = shelf.objects.get(EVERYTHING).into_iter().flatten();
            all.for_each(|object| self.note(object));
            shelf.objects.clear();
        };
        match scope {
            Some(namespace) => self.with_shelf(namespace, clear),
            None => self.shelves.borrow_mut().retain(|_, shelf| {
                clear(shelf);
                !shelf.is_empty()
            }),
        }
        for object in objects {
            self.note(&object);
            let namespace = object.meta().namespace.clone();
            self.with_shelf(&namespace, |shelf| shelf.insert(object));
        }
    }

    pub fn apply(&self, object: T, deleted: bool) {
        self.note(&object);
        let namespace = object.meta().namespace.clone();
        let listeners = self.with_shelf(&namespace, |shelf| {
            let mut keys = shelf.remove(&object.meta().uid);
            if !deleted {
                keys.extend(shelf.insert(object));
            }
            keys.sort_unstable();
            keys.dedup();
            copies(keys.iter().flat_map(|key| shelf.listening(key)))
        });
        listeners.iter().for_each(|listener| listener());
    }

    /// Records a watch's health. Its listeners hear of a change, and of anything with `always`.
    pub fn report(&self, scope: &Scope, health: Health, always: bool) {
        let old = (self.watches.borrow_mut().get_mut(scope))
            .map(|watch| std::mem::replace(&mut watch.health, health.clone()));
        if old == Some(health) && !always {
            return;
        }
        self.tap.get().inspect(|tap| (tap.on_change)());
        let listeners = match scope {
            Some(namespace) => self.with_shelf(namespace, |shelf| copies(&shelf.listeners)),
            None => copies(self.shelves.borrow().values().flat_map(|shelf| &shelf.listeners)),
        };
        listeners.iter().for_each(|listener| listener());
    }
}

/// The objects in one namespace that have one key. A watch lasts as long as its subscriptions.
pub struct Subscription<T: Object> {
    store: Rc<Store<T>>,
    namespace: Arc<str>,
    place: Place,
}

impl<T: Object> Subscription<T> {
    pub fn objects(&self) -> Vec<Rc<T>> {
        self.store.objects(&self.namespace, self.key())
    }

    pub fn key(&self) -> &str {
        &self.place.0
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn health(&self) -> Health {
        self.store.health(&self.namespace)
    }

    /// The path of this kind's objects in this namespace, once the kind has been found.
    pub fn collection(&self) -> Option<String> {
        self.store.collection(&self.namespace)
    }

    /// Has the objects listed anew, because the watch seems to have missed something.
    pub fn doubt(&self) {
        self.store.doubt(&self.namespace);
    }

    /// Moves to the least crowded of `keys`, or to the whole namespace if there are none.
    pub fn follow(&mut self, keys: impl Iterator<Item = String>) {
        self.store.with_shelf(&self.namespace, |shelf| {
            let Some(listener) = shelf.listeners.remove(&self.place) else { return };
            let key = shelf.least_crowded(keys);
            self.place = shelf.listen(key.as_deref().unwrap_or(EVERYTHING), listener);
        });
    }
}

impl<T: Object> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.store.with_shelf(&self.namespace, |shelf| shelf.listeners.remove(&self.place));
        self.store.leave(&self.store.scope(&self.namespace));
    }
}
