//! A reader of the objects in one namespace that have one key.

use std::rc::Rc;
use std::sync::Arc;

use kube::api::ListParams;
use kube::core::Request;

use super::cache::Health;
use super::confirm::{Confirmation, confirm, confirm_namespace};
use super::index::{EVERYTHING, HandlerId};
use super::watches::Informer;
use crate::app::NAMESPACES;
use crate::cluster::{Object, Pod, Selector};
use crate::sync::OnChange;

/// A watch lasts as long as its subscriptions.
pub struct Subscription<T: Object> {
    informer: Rc<Informer<T>>,
    namespace: Arc<str>,
    id: HandlerId,
}

impl<T: Object> Subscription<T> {
    pub fn new(
        informer: &Rc<Informer<T>>,
        namespace: &str,
        key: &str,
        on_change: &OnChange,
    ) -> Self {
        let id =
            informer.cache.with_index(namespace, |index| index.add_handler(key, on_change.clone()));
        informer.ensure_watch(informer.scope(namespace));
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

    /// Builds requests about this kind's objects in this namespace. The path of a custom kind is
    /// known only once one of its objects has been seen.
    pub fn requests(&self) -> Request {
        self.informer.cache.requests(Some(&self.namespace))
    }

    pub fn relist(&self) {
        self.informer.relist(&self.namespace);
    }

    /// Subscribes to whichever of `keys` has the fewest objects and handlers, or to the whole
    /// namespace if there are no keys.
    pub fn follow(&mut self, keys: impl Iterator<Item = String>) {
        self.informer.cache.with_index(&self.namespace, |index| {
            let Some(handler) = index.handlers.remove(&self.id) else { return };
            let key = index.least_used(keys);
            self.id = index.add_handler(key.as_deref().unwrap_or(EVERYTHING), handler);
        });
    }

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
        self.informer.stop_watch_if_unused(&self.namespace);
    }
}
