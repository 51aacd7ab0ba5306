//! The watches that Apps in the cluster need: the Apps themselves, and their Services.

use std::rc::Rc;

use super::kind::Kind;
use super::store::{Confirmation, Feed, Health, Listener, Store};
use super::{AppObject, Cluster, Service, Slice, Subscription};
use crate::app::crd::{API_VERSION, KIND};

/// Neither kind is watched until something subscribes.
pub struct Services {
    services: Rc<Store<Service>>,
    slices: Rc<Store<Slice>>,
}

impl Cluster {
    pub(crate) fn apps(&self, on_change: Listener) -> Feed<AppObject> {
        let store = self.apps.get_or_init(|| self.store(Kind::new(API_VERSION, KIND)));
        Feed::new(store.clone(), &self.namespaces, on_change)
    }

    pub(crate) fn apps_are_live(&self, namespace: &str) -> bool {
        self.apps.get().is_some_and(|apps| apps.health(namespace) == Health::Live)
    }

    /// `None` where Apps come from files.
    pub(crate) fn confirm_app(&self, namespace: &str, name: &str) -> Option<Confirmation> {
        Some(self.apps.get()?.confirm_name(namespace, name))
    }

    pub(crate) fn services(&self) -> Services {
        Services {
            services: self.store(Kind::new("v1", "Service")),
            slices: self.store(Kind::new("discovery.k8s.io/v1", "EndpointSlice")),
        }
    }
}

impl Services {
    /// `key` is a Service's name, or an [`owner_key`](super::owner_key).
    pub fn follow(
        &self,
        namespace: &str,
        key: &str,
        on_change: &Listener,
    ) -> (Subscription<Service>, Subscription<Slice>) {
        (
            self.services.subscribe(namespace, key, on_change.clone()),
            self.slices.subscribe(namespace, key, on_change.clone()),
        )
    }
}
