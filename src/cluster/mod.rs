//! The Kubernetes client, and the watches that all Apps share.

mod apps;
mod client;
mod discovery;
mod informer;
mod kind;
mod lease;
mod members;
mod objects;
mod secret;
mod selector;

use std::cell::OnceCell;
use std::rc::Rc;

pub(crate) use apps::Services;
pub(crate) use client::{Api, ApiError, Priority, RateLimit, Write};
pub(crate) use informer::{Confirmation, Feed, Health, Subscription};
pub(crate) use kind::{Kind, requests};
pub(crate) use lease::{Lease, Leases};
pub(crate) use members::{Member, Members};
pub(crate) use objects::*;
pub use secret::SecretWatch;
pub use selector::Selector;

use crate::app::crd;
use crate::weak_map::WeakMap;
use discovery::Discovery;
use informer::{EVERYTHING, Handler, Informer, NOTHING};

/// The field manager of every write, which tells wakegate's writes from those of others.
pub(crate) const MANAGER: &str = "wakegate";

/// One cluster. Nothing is read, not even the kubeconfig, until something subscribes.
pub struct Cluster {
    api: Rc<Api>,
    discovery: Rc<Discovery>,
    namespaces: Vec<String>,
    /// Whether the address in a pod's annotations is used before its status has one.
    pub(crate) early_pod_address: bool,
    pods: Rc<Informer<Pod>>,
    autoscalers: Rc<Informer<Autoscaler>>,
    direct_services: Rc<Informer<DirectService>>,
    direct_slices: Rc<Informer<DirectSlice>>,
    secrets: Rc<Informer<Secret>>,
    workloads: WeakMap<Kind, Informer<Workload>>,
    /// Set where Apps come from the cluster.
    apps: OnceCell<Rc<Informer<AppObject>>>,
    services: OnceCell<Services>,
}

impl Cluster {
    /// With no `namespaces`, each kind has one watch over the whole cluster if that is allowed.
    /// Otherwise it has one for each namespace in use.
    pub fn new(namespaces: Vec<String>, early_pod_address: bool) -> Rc<Self> {
        let (api, discovery) = (Rc::default(), Rc::default());
        let wide = namespaces.is_empty();
        let autoscaler = Kind::new("autoscaling/v1", "HorizontalPodAutoscaler");
        let slice = Kind::new("discovery.k8s.io/v1", "EndpointSlice");
        Rc::new(Self {
            pods: Informer::new(&api, &discovery, Kind::new("v1", "Pod"), wide),
            autoscalers: Informer::new(&api, &discovery, autoscaler, wide),
            direct_services: Informer::new(&api, &discovery, Kind::new("v1", "Service"), wide),
            direct_slices: Informer::new(&api, &discovery, slice, wide),
            // Secrets are watched by namespace, to keep other namespaces' private keys out of memory.
            secrets: Informer::new(&api, &discovery, Kind::new("v1", "Secret"), false),
            workloads: WeakMap::default(),
            apps: OnceCell::new(),
            services: OnceCell::new(),
            discovery,
            namespaces,
            early_pod_address,
            api,
        })
    }

    /// Refuses a namespace that the operator has left out.
    pub(crate) fn admit(&self, namespace: &str) -> Result<(), String> {
        if self.namespaces.is_empty() || self.namespaces.iter().any(|name| name == namespace) {
            return Ok(());
        }
        Err(format!("wakegate does not watch namespace {namespace}; add --namespace {namespace}"))
    }

    pub(crate) fn api(&self) -> &Api {
        &self.api
    }

    /// Follows no pod until [`Subscription::follow`] names a label.
    pub(crate) fn pods(&self, namespace: &str, on_change: Handler) -> Subscription<Pod> {
        Subscription::new(&self.pods, namespace, NOTHING, on_change)
    }

    pub(crate) fn workload(
        &self,
        namespace: &str,
        workload: &crate::app::Workload,
        on_change: Handler,
    ) -> Subscription<Workload> {
        let kind = Kind::new(&workload.api_version, &workload.kind);
        Subscription::new(&self.workloads_of(kind), namespace, &workload.name, on_change)
    }

    /// Follows every StatefulSet in a namespace.
    pub(crate) fn stateful_sets(
        &self,
        namespace: &str,
        on_change: Handler,
    ) -> Subscription<Workload> {
        let informer = self.workloads_of(Kind::new("apps/v1", "StatefulSet"));
        Subscription::new(&informer, namespace, EVERYTHING, on_change)
    }

    fn workloads_of(&self, kind: Kind) -> Rc<Informer<Workload>> {
        self.workloads.get_or_make(kind.clone(), || self.informer(kind))
    }

    fn informer<T: Object>(&self, kind: Kind) -> Rc<Informer<T>> {
        Informer::new(&self.api, &self.discovery, kind, self.namespaces.is_empty())
    }

    /// Follows the HorizontalPodAutoscalers that aim at `workload`.
    pub(crate) fn autoscalers(
        &self,
        namespace: &str,
        workload: &crate::app::Workload,
        on_change: Handler,
    ) -> Subscription<Autoscaler> {
        let key = Autoscaler::key(&workload.kind, &workload.name);
        Subscription::new(&self.autoscalers, namespace, &key, on_change)
    }

    /// Follows Services that select by `label`, or with [`NO_SELECTOR`] those that have no selector.
    /// Each Service is found under just one of its labels.
    pub(crate) fn direct_services(
        &self,
        namespace: &str,
        label: &str,
        on_change: Handler,
    ) -> Subscription<DirectService> {
        Subscription::new(&self.direct_services, namespace, label, on_change)
    }

    /// Follows the EndpointSlices that name the address `ip`.
    pub(crate) fn direct_slices(
        &self,
        namespace: &str,
        ip: &str,
        on_change: Handler,
    ) -> Subscription<DirectSlice> {
        Subscription::new(&self.direct_slices, namespace, ip, on_change)
    }

    /// Follows one Secret, and calls `on_change` whenever [`SecretWatch::get`] may differ.
    pub fn secret(&self, namespace: &str, name: &str, on_change: Handler) -> SecretWatch {
        let subscribe = |()| Subscription::new(&self.secrets, namespace, name, on_change);
        SecretWatch::new(namespace, name, self.admit(namespace).map(subscribe))
    }

    pub(crate) fn apps(&self, on_change: Handler) -> Feed<AppObject> {
        let apps = self.apps.get_or_init(|| self.informer(Kind::new(crd::API_VERSION, crd::KIND)));
        Feed::new(apps.clone(), &self.namespaces, on_change)
    }

    pub(crate) fn apps_are_live(&self, namespace: &str) -> bool {
        self.apps.get().is_some_and(|apps| apps.health(namespace) == Health::Live)
    }

    /// There is nothing to confirm where Apps come from files.
    pub(crate) fn confirm_app(&self, namespace: &str, name: &str) -> Vec<Confirmation> {
        let Some(apps) = self.apps.get() else { return Vec::new() };
        apps::confirm_app(apps, self.services(), namespace, name)
    }

    pub(crate) fn services(&self) -> &Services {
        self.services.get_or_init(|| Services {
            services: self.informer(Kind::new("v1", "Service")),
            slices: self.informer(Kind::new("discovery.k8s.io/v1", "EndpointSlice")),
        })
    }
}
