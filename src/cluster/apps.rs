//! The watches that Apps in the cluster need: the Apps themselves, and their Services.

use std::rc::Rc;

use kube::api::ListParams;

use super::informer::{Confirmation, Handler, Informer, confirm_key};
use super::{AppObject, SERVICE_LABEL, Service, Slice, Subscription};

/// Neither kind is watched until something subscribes.
pub struct Services {
    pub(super) services: Rc<Informer<Service>>,
    pub(super) slices: Rc<Informer<Slice>>,
}

/// Confirms an App, and its Service if it has one.
pub(super) fn confirm_app(
    apps: &Rc<Informer<AppObject>>,
    Services { services, slices }: &Services,
    namespace: &str,
    name: &str,
) -> Vec<Confirmation> {
    let named = |name: &str| ListParams::default().fields(&format!("metadata.name={name}"));
    let mut confirmations = vec![confirm_key(apps, namespace, name, named(name))];
    let app = apps.cache.objects(namespace, name).pop().and_then(|app| app.recorded.clone());
    if let Some(service) = app.as_ref().and_then(|app| app.spec.service.as_ref()) {
        let name = &service.name;
        let of_service = ListParams::default().labels(&format!("{SERVICE_LABEL}={name}"));
        confirmations.push(confirm_key(services, namespace, name, named(name)));
        confirmations.push(confirm_key(slices, namespace, name, of_service));
    }
    confirmations
}

impl Services {
    /// `key` is a Service's name, or an [`owner_key`](super::owner_key).
    pub fn follow(
        &self,
        namespace: &str,
        key: &str,
        on_change: &Handler,
    ) -> (Subscription<Service>, Subscription<Slice>) {
        (
            Subscription::new(&self.services, namespace, key, on_change.clone()),
            Subscription::new(&self.slices, namespace, key, on_change.clone()),
        )
    }
}
