//! The Kubernetes client, and the watches that all Apps share.

mod api;
mod apps;
mod discovery;
mod fair;
mod kind;
mod lease;
mod members;
mod objects;
mod secret;
mod selector;
mod store;
mod watch;
mod weak_map;
mod write;

use std::cell::OnceCell;
use std::rc::Rc;

pub(crate) use api::{Api, ApiError, Limit, MANAGER, Priority};
pub(crate) use apps::Services;
pub(crate) use kind::Resource;
pub(crate) use lease::{Lease, Leases};
pub(crate) use members::{Member, Members};
pub(crate) use objects::*;
pub use secret::SecretWatch;
pub use selector::Selector;
pub(crate) use store::{Confirmation, Feed, Health, Subscription};
pub(crate) use write::Write;

use discovery::Discovery;
use kind::Kind;
use store::{Listener, Store};
use weak_map::WeakMap;

/// One cluster. Nothing is read, not even the kubeconfig, until something subscribes.
pub struct Cluster {
    api: Rc<Api>,
    discovery: Rc<Discovery>,
    namespaces: Vec<String>,
    /// Whether a pod's annotations are believed about its address.
    pub(crate) early_pod_address: bool,
    pods: Rc<Store<Pod>>,
    autoscalers: Rc<Store<Autoscaler>>,
    direct_services: Rc<Store<DirectService>>,
    direct_slices: Rc<Store<DirectSlice>>,
    secrets: Rc<Store<Secret>>,
    workloads: WeakMap<Kind, Store<Workload>>,
    /// Set where Apps come from the cluster.
    apps: OnceCell<Rc<Store<AppObject>>>,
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
            pods: Store::new(&api, &discovery, Kind::new("v1", "Pod"), wide),
            autoscalers: Store::new(&api, &discovery, autoscaler, wide),
            direct_services: Store::new(&api, &discovery, Kind::new("v1", "Service"), wide),
            direct_slices: Store::new(&api, &discovery, slice, wide),
            // Keys of namespaces that have no use for wakegate should never be in its memory.
            secrets: Store::new(&api, &discovery, Kind::new("v1", "Secret"), false),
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
    pub(crate) fn pods(&self, namespace: &str, on_change: Listener) -> Subscription<Pod> {
        self.pods.subscribe(namespace, store::NOTHING, on_change)
    }

    pub(crate) fn workload(
        &self,
        namespace: &str,
        workload: &crate::app::Workload,
        on_change: Listener,
    ) -> Subscription<Workload> {
        let kind = Kind::new(&workload.api_version, &workload.kind);
        self.workloads_of(kind).subscribe(namespace, &workload.name, on_change)
    }

    /// Follows every StatefulSet in a namespace.
    pub(crate) fn stateful_sets(
        &self,
        namespace: &str,
        on_change: Listener,
    ) -> Subscription<Workload> {
        let store = self.workloads_of(Kind::new("apps/v1", "StatefulSet"));
        store.subscribe(namespace, store::EVERYTHING, on_change)
    }

    fn workloads_of(&self, kind: Kind) -> Rc<Store<Workload>> {
        self.workloads.get_or_make(kind.clone(), || self.store(kind))
    }

    fn store<T: Object>(&self, kind: Kind) -> Rc<Store<T>> {
        Store::new(&self.api, &self.discovery, kind, self.namespaces.is_empty())
    }

    /// Follows the HorizontalPodAutoscalers that aim at `workload`.
    pub(crate) fn autoscalers(
        &self,
        namespace: &str,
        workload: &crate::app::Workload,
        on_change: Listener,
    ) -> Subscription<Autoscaler> {
        let key = Autoscaler::key(&workload.kind, &workload.name);
        self.autoscalers.subscribe(namespace, &key, on_change)
    }

    /// Follows Services that select by `label`, or with [`NO_SELECTOR`] those that have no selector.
    /// Each Service is found under just one of its labels.
    pub(crate) fn direct_services(
        &self,
        namespace: &str,
        label: &str,
        on_change: Listener,
    ) -> Subscription<DirectService> {
        self.direct_services.subscribe(namespace, label, on_change)
    }

    /// Follows the EndpointSlices that name the address `ip`.
    pub(crate) fn direct_slices(
        &self,
        namespace: &str,
        ip: &str,
        on_change: Listener,
    ) -> Subscription<DirectSlice> {
        self.direct_slices.subscribe(namespace, ip, on_change)
    }
}
