//! What the proxy is told: the routes of every App, and their certificates.

mod app_tls;
pub mod tls_store;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use self::app_tls::AppTls;
use self::tls_store::TlsStore;
use crate::app::{App, AppId, Route};
use crate::gate::Gate;
use crate::proxy::{Alternatives, Destination, Proxy, ServiceListener, Target};
use crate::route::{Hosts, Table};
use crate::status::Problem;

/// One App as the proxy has it.
struct PublishedApp {
    app: Rc<App>,
    /// One for each revision.
    gates: Vec<Arc<Gate>>,
    /// One for each route, once they are made.
    destinations: Vec<Arc<Destination>>,
    app_tls: Option<Box<AppTls>>,
    service: ServiceEntry,
    alternatives: Option<Arc<Alternatives>>,
}

/// The way in through an App's Service.
#[derive(Default)]
struct ServiceEntry {
    port: Option<u16>,
    listener: Option<ServiceListener>,
    /// For requests that no route of the App takes.
    catch_all: Option<Box<(Route, Arc<Destination>)>>,
}

#[derive(Default)]
pub struct PublishReport {
    pub problems: Vec<Problem>,
    /// Some Secret has not been read yet.
    pub secrets_pending: bool,
    /// Some port could not be opened, and is worth another try.
    pub bind_failed: bool,
    /// The Apps that some callers cannot reach, for want of a port, a certificate or an authority.
    pub out_of_service: Vec<AppId>,
    /// The Apps that are a dependency or a fallback of another.
    pub referenced: HashSet<AppId>,
}

impl PublishedApp {
    /// Gives whether they were made anew.
    fn refresh_destinations(&mut self, report: &mut PublishReport) -> bool {
        let app = &*self.app;
        let trusts_anew = self.app_tls.as_mut().is_some_and(|s| s.refresh_trust(app, report));
        if !trusts_anew && (!self.destinations.is_empty() || self.service.catch_all.is_some()) {
            return false;
        }
        let targets = self.targets(self.alternatives.as_ref());
        self.destinations =
            app.spec.routes.iter().map(|route| Destination::new(app, route, &targets)).collect();
        self.service.catch_all = app.spec.service.as_ref().map(|_| {
            let route = Route { hosts: vec!["*".into()], ..Route::default() };
            let destination = Destination::new(app, &route, &targets);
            Box::new((route, destination))
        });
        true
    }

    fn targets(&self, alternatives: Option<&Arc<Alternatives>>) -> Vec<Arc<Target>> {
        let app = &*self.app;
        (app.spec.revisions.iter().zip(&self.gates))
            .map(|(revision, gate)| {
                let app_tls = revision.tls.as_ref().and(self.app_tls.as_ref());
                let trust = app_tls.map(|app_tls| app_tls.trust(&revision.name));
                Target::new(app, revision, gate.clone(), trust, alternatives.cloned())
            })
            .collect()
    }

    fn refresh_listener(&mut self, proxy: &Proxy, stale: bool, report: &mut PublishReport) {
        let ServiceEntry { port, listener, catch_all } = &mut self.service;
        let wanted = port.zip(catch_all.as_deref());
        listener.take_if(|listener| wanted.is_none_or(|(port, _)| port != listener.port()));
        let Some((port, (route, destination))) = wanted else { return };
        let routes = || {
            let mut table = Table::default();
            let own = self.app.spec.routes.iter().zip(&self.destinations);
            own.chain([(route, destination)])
                .for_each(|(route, to)| table.insert(route, to.clone()));
            table
        };
        match listener {
            Some(listener) if stale => listener.set_routes(routes()),
            Some(_) => {}
            None => match proxy.open(port, routes()) {
                Ok(opened) => *listener = Some(opened),
                Err(error) => {
                    report.bind_failed = true;
                    report.out_of_service.push(self.app.id.clone());
                    report.problems.push(Problem::new(Some(&self.app.id), error.to_string()));
                }
            },
        }
    }
}

pub struct RoutePublisher {
    proxy: Rc<Proxy>,
    tls_store: TlsStore,
    apps: BTreeMap<AppId, Box<PublishedApp>>,
}

impl RoutePublisher {
    pub fn new(proxy: Rc<Proxy>, tls_store: TlsStore) -> Self {
        Self { proxy, tls_store, apps: BTreeMap::new() }
    }

    pub fn put(&mut self, app: Rc<App>, gates: Vec<Arc<Gate>>) {
        let (earlier, service) = (self.apps.remove(&app.id))
            .map(|old| (old.app_tls, ServiceEntry { catch_all: None, ..old.service }))
            .unwrap_or_default();
        let app_tls = AppTls::of(&app, &mut self.tls_store, earlier);
        let (id, alternatives) = (app.id.clone(), Alternatives::new(&app));
        let new =
            PublishedApp { app, gates, destinations: Vec::new(), app_tls, service, alternatives };
        self.apps.insert(id, Box::new(new));
    }

    /// The port that the App's Service leads to, if it has both.
    pub fn set_port(&mut self, id: &AppId, port: Option<u16>) {
        if let Some(published) = self.apps.get_mut(id) {
            published.service.port = port;
        }
    }

    pub fn delete(&mut self, id: &AppId) {
        self.apps.remove(id);
    }

    /// Puts all changes into effect, in one step.
    pub fn publish(&mut self) -> PublishReport {
        self.tls_store.forget_unused();
        let mut report = PublishReport::default();
        let (mut routes, mut certificates) = (Table::default(), Hosts::default());
        for (id, published) in &mut self.apps {
            let stale = published.refresh_destinations(&mut report);
            published.refresh_listener(&self.proxy, stale, &mut report);
            for (route, destination) in
                published.app.spec.routes.iter().zip(&published.destinations)
            {
                routes.insert(route, destination.clone());
            }
            let Some(app_tls) = &mut published.app_tls else { continue };
            app_tls.refresh_certificates(&published.app, &mut report);
            for (host, key) in &app_tls.offered {
                certificates.insert(host, key.clone());
            }
            if !app_tls.offered.is_empty() && self.proxy.tls_address().is_none() {
                let text = "its certificate is unused, as there is no TLS listener; add \
                            --listen-tls ADDR";
                report.problems.push(Problem::new(Some(id), text.into()));
            }
        }
        self.link(&mut report);
        self.proxy.set_certificates(certificates);
        self.proxy.set_routes(routes);
        report
    }

    /// Joins each App to its fallback, and reports the Apps that are named but do not exist.
    fn link(&self, report: &mut PublishReport) {
        for (id, published) in &self.apps {
            let PublishedApp { app, alternatives, .. } = &**published;
            if app.spec.fallback.is_none() && app.spec.depends_on.is_empty() {
                continue;
            }
            report.referenced.extend(app.dependencies());
            report.referenced.extend(app.spec.fallback.iter().map(|other| id.sibling(&other.app)));
            let find = |id: &AppId| self.apps.get(id).map(|other| &*other.app);
            let namespace = self.apps.range(id.sibling("")..).map(|(id, _)| id);
            let broken = app.broken_references(find, namespace, report.problems.len()).into_iter();
            report.problems.extend(broken.map(|fault| Problem::new(Some(id), fault.to_string())));
            if let Some((alternatives, fallback)) =
                alternatives.as_ref().zip(app.spec.fallback.as_ref())
            {
                let other = self.apps.get(&id.sibling(&fallback.app));
                alternatives.fall_back_to(other.map(|other| (&*other.app, other.targets(None))));
            }
        }
    }
}
