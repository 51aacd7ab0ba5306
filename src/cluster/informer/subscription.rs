//! A reader of the objects in one namespace that have one key.

use std::rc::Rc;
use std::sync::Arc;

use kube::api::ListParams;
use kube::core::Request;

use super::cache::Health;
use super::confirm::{Confirmation, confirm, confirm_namespace};
use super::index::{EVERYTHING, Handler, HandlerId};
use super::shared::Informer;
use crate::app::NAMESPACES;
use crate::cluster::{Object, Pod, Selector};

/// A watch lasts as long as its subscriptions.
pub struct Subscription<T: Object> {
    informer: Rc<Informer<T>>,
    namespace: Arc<str>,
    id: HandlerId,
}

impl<T: Object> Subscription<T> {
    pub(in crate::cluster) fn new(
        informer: &Rc<Informer<T>>,
        namespace: &str,
        key: &str,
        handler: Handler,
    ) -> Self {
        let id = informer.cache.with_index(namespace, |index| index.add_handler(key, handler));
        informer.add_readers(informer.scope(namespace), 1);
        Self { informer: informer.clone(), namespace: NAMESPACES.intern(namespace), id }
    }

    pub fn objects(&self) -> Vec<Rc<T>> {
        self.informer.cache.objects(&self.namespace, self.key())
    }

    pub fn key(&self) -> &str {
        &self.id.0
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn health(&self) -> Health {
        self.informer.health(&self.namespace)
    }

    /// The path of this kind's objects in this namespace, once the kind has been found.
    pub fn collection(&self) -> Option<String> {
        Some(self.informer.cache.requests(&self.namespace)?.url_path)
    }

    /// Builds requests about these objects. Call it only once one of them has been seen.
    pub fn requests(&self) -> Request {
        Request::new(self.collection().unwrap_or_default())
    }

    /// Has the objects listed again, because the watch seems to have missed an event.
    pub fn relist(&self) {
        self.informer.relist(&self.namespace);
    }

    /// Moves to the least crowded of `keys`, or to the whole namespace if there are none.
    pub fn follow(&mut self, keys: impl Iterator<Item = String>) {
        self.informer.cache.with_index(&self.namespace, |index| {
            let Some(handler) = index.handlers.remove(&self.id) else { return };
            let key = index.least_crowded(keys);
            self.id = index.add_handler(key.as_deref().unwrap_or(EVERYTHING), handler);
        });
    }

    /// Confirms every object in the namespace.
    pub fn confirm_namespace(&self) -> Confirmation {
        let (informer, namespace) = (self.informer.clone(), self.namespace.clone());
        Box::pin(async move { confirm_namespace(&informer, &namespace).await })
    }
}

impl Subscription<Pod> {
    /// Confirms the pods that `selector` matches, which must be among those followed.
    pub fn confirm_matching(&self, selector: &Selector) -> Confirmation {
        let (informer, namespace) = (self.informer.clone(), self.namespace.clone());
        let params = ListParams::default().labels(&selector.to_string());
        let mut known = self.objects();
        known.retain(|pod| selector.matches(&pod.labels));
        Box::pin(async move { confirm(&informer, &namespace, params, known).await })
    }
}

impl<T: Object> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.informer.cache.with_index(&self.namespace, |index| index.handlers.remove(&self.id));
        self.informer.remove_reader(&self.informer.scope(&self.namespace));
    }
}
