//! One App as the proxy sees it: a destination for each route, and the listener for its Service.

use std::rc::Rc;
use std::sync::Arc;

use super::app_tls::AppTls;
use super::report::PublishReport;
use super::tls_store::TlsStore;
use crate::app::{App, Route};
use crate::gate::Gate;
use crate::proxy::{Alternatives, Destination, Proxy, ServiceListener, Target};
use crate::route::Table;
use crate::status::Problem;

pub struct PublishedApp {
    pub app: Rc<App>,
    /// The gates are in the order of the revisions.
    gates: Vec<Arc<Gate>>,
    /// The destinations are in the order of the routes. There are none until the first refresh.
    destinations: Vec<Arc<Destination>>,
    pub tls: Option<Box<AppTls>>,
    pub service: ServiceEntry,
    pub alternatives: Option<Arc<Alternatives>>,
}

/// The port on which wakegate takes the requests that come through an App's Service.
#[derive(Default)]
pub struct ServiceEntry {
    pub port: Option<u16>,
    listener: Option<ServiceListener>,
    /// The route for requests to the Service that match none of the App's own routes.
    catch_all: Option<Box<(Route, Arc<Destination>)>>,
}

impl PublishedApp {
    /// The listener and the loaded certificates of the App's `previous` version stay in use.
    pub fn new(
        app: Rc<App>,
        gates: Vec<Arc<Gate>>,
        tls_store: &TlsStore,
        previous: Option<Box<Self>>,
    ) -> Self {
        let (previous_tls, service) = previous
            .map(|old| (old.tls, ServiceEntry { catch_all: None, ..old.service }))
            .unwrap_or_default();
        let tls = AppTls::of(&app, tls_store, previous_tls);
        let alternatives = Alternatives::new(&app);
        Self { app, gates, destinations: Vec::new(), tls, service, alternatives }
    }

    /// Brings the destinations, the Service's listener and the certificates up to date.
    pub fn refresh(&mut self, proxy: &Proxy, report: &mut PublishReport) {
        let rebuilt = self.refresh_destinations(report);
        self.refresh_listener(proxy, rebuilt, report);
        if let Some(tls) = &mut self.tls {
            tls.refresh_certificates(&self.app, report);
        }
    }

    pub fn add_routes(&self, table: &mut Table<Arc<Destination>>) {
        for (route, destination) in self.app.spec.routes.iter().zip(&self.destinations) {
            table.insert(route, destination.clone());
        }
    }

    /// Builds the destinations if there are none or a CA has changed, and returns whether it did.
    fn refresh_destinations(&mut self, report: &mut PublishReport) -> bool {
        let app = &*self.app;
        let ca_changed = self.tls.as_mut().is_some_and(|tls| tls.refresh_trust(app, report));
        if !ca_changed && (!self.destinations.is_empty() || self.service.catch_all.is_some()) {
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

    pub fn targets(&self, alternatives: Option<&Arc<Alternatives>>) -> Vec<Arc<Target>> {
        let app = &*self.app;
        (app.spec.revisions.iter().zip(&self.gates))
            .map(|(revision, gate)| {
                let tls = revision.tls.as_ref().and(self.tls.as_ref());
                let trust = tls.map(|tls| tls.trust(&revision.name));
                Target::new(app, revision, gate.clone(), trust, alternatives.cloned())
            })
            .collect()
    }

    fn refresh_listener(&mut self, proxy: &Proxy, rebuilt: bool, report: &mut PublishReport) {
        let (Some(port), Some((route, destination))) =
            (self.service.port, self.service.catch_all.as_deref())
        else {
            self.service.listener = None;
            return;
        };
        self.service.listener.take_if(|listener| listener.port() != port);
        if self.service.listener.is_some() && !rebuilt {
            return;
        }
        let mut routes = Table::default();
        self.add_routes(&mut routes);
        routes.insert(route, destination.clone());
        match &mut self.service.listener {
            Some(listener) => listener.set_routes(routes),
            None => match proxy.open(port, routes) {
                Ok(listener) => self.service.listener = Some(listener),
                Err(error) => {
                    report.bind_failed = true;
                    report.out_of_service.push(self.app.id.clone());
                    report.problems.push(Problem::new(Some(&self.app.id), error.to_string()));
                }
            },
        }
    }
}
