//! The watches that Apps in the cluster need: the Apps themselves, and their Services.

use std::rc::Rc;

use kube::api::ListParams;

use super::kind::Kind;
use super::store::{Confirmation, Feed, Health, Listener, Store};
use super::{AppObject, Cluster, SERVICE_LABEL, Service, Slice, Subscription};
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

    /// Confirms an App, and its Service if it has one. There is none where Apps come from files.
    pub(crate) fn confirm_app(&self, namespace: &str, name: &str) -> Vec<Confirmation> {
        let Some(apps) = self.apps.get() else { return Vec::new() };
        let named = |name: &str| ListParams::default().fields(&format!("metadata.name={name}"));
        let mut confirmations = vec![apps.confirm_key(namespace, name, named(name))];
        let app = apps.objects(namespace, name).pop().and_then(|app| app.recorded.clone());
        if let Some(service) = app.as_ref().and_then(|app| app.spec.service.as_ref()) {
            let (Services { services, slices }, name) = (self.services(), &service.name);
            let of_service = ListParams::default().labels(&format!("{SERVICE_LABEL}={name}"));
            confirmations.push(services.confirm_key(namespace, name, named(name)));
            confirmations.push(slices.confirm_key(namespace, name, of_service));
        }
        confirmations
    }

    pub(crate) fn services(&self) -> &Services {
        self.services.get_or_init(|| Services {
            services: self.store(Kind::new("v1", "Service")),
            slices: self.store(Kind::new("discovery.k8s.io/v1", "EndpointSlice")),
        })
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
