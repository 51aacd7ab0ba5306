//! What the proxy is told: the routes of every App, and their certificates.

pub mod keyring;
mod secrets;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use self::keyring::Keyring;
use self::secrets::Secrets;
use crate::app::{App, AppId, Route};
use crate::gate::Gate;
use crate::proxy::{Destination, Detours, Proxy, ServiceListener, Target};
use crate::route::{Hosts, Table};
use crate::status::Problem;

/// One App as the proxy has it.
struct Exposed {
    app: Rc<App>,
    /// One for each revision.
    gates: Vec<Arc<Gate>>,
    /// One for each route, once they are made.
    destinations: Vec<Arc<Destination>>,
    secrets: Option<Box<Secrets>>,
    service: Service,
    detours: Option<Arc<Detours>>,
}

/// The way in through an App's Service.
#[derive(Default)]
struct Service {
    port: Option<u16>,
    door: Option<ServiceListener>,
    /// For requests that no route of the App takes.
    rest: Option<Box<(Route, Arc<Destination>)>>,
}

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    /// Some Secret has not been read yet.
    pub pending: bool,
    /// Some port could not be opened, and is worth another try.
    pub blocked: bool,
    /// The Apps that some callers cannot reach, for want of a port, a certificate or an authority.
    pub out_of_service: Vec<AppId>,
    /// The Apps that are a dependency or a fallback of another.
    pub named: HashSet<AppId>,
}

impl Exposed {
    /// Gives whether they were made anew.
    fn refresh_destinations(&mut self, findings: &mut Findings) -> bool {
        let app = &*self.app;
        let trusts_anew = self.secrets.as_mut().is_some_and(|s| s.refresh_trust(app, findings));
        if !trusts_anew && (!self.destinations.is_empty() || self.service.rest.is_some()) {
            return false;
        }
        let targets = self.targets(self.detours.as_ref());
        self.destinations =
            app.spec.routes.iter().map(|route| Destination::new(app, route, &targets)).collect();
        self.service.rest = app.spec.service.as_ref().map(|_| {
            let route = Route { hosts: vec!["*".into()], ..Route::default() };
            let destination = Destination::new(app, &route, &targets);
            Box::new((route, destination))
        });
        true
    }

    fn targets(&self, detours: Option<&Arc<Detours>>) -> Vec<Arc<Target>> {
        let app = &*self.app;
        (app.spec.revisions.iter().zip(&self.gates))
            .map(|(revision, gate)| {
                let secrets = revision.tls.as_ref().and(self.secrets.as_ref());
                let trust = secrets.map(|secrets| secrets.trust(&revision.name));
                Target::new(app, revision, gate.clone(), trust, detours.cloned())
            })
            .collect()
    }

    fn refresh_door(&mut self, proxy: &Proxy, stale: bool, findings: &mut Findings) {
        let Service { port, door, rest } = &mut self.service;
        let wanted = port.zip(rest.as_deref());
        door.take_if(|door| wanted.is_none_or(|(port, _)| port != door.port()));
        let Some((port, (route, destination))) = wanted else { return };
        let routes = || {
            let mut table = Table::default();
            let own = self.app.spec.routes.iter().zip(&self.destinations);
            own.chain([(route, destination)])
                .for_each(|(route, to)| table.insert(route, to.clone()));
            table
        };
        match door {
            Some(door) if stale => door.set_routes(routes()),
            Some(_) => {}
            None => match proxy.open(port, routes()) {
                Ok(opened) => *door = Some(opened),
                Err(error) => {
                    findings.blocked = true;
                    findings.out_of_service.push(self.app.id.clone());
                    findings.problems.push(Problem::new(Some(&self.app.id), error.to_string()));
                }
            },
        }
    }
}

pub struct Front {
    proxy: Rc<Proxy>,
    keyring: Keyring,
    apps: BTreeMap<AppId, Box<Exposed>>,
}

impl Front {
    pub fn new(proxy: Rc<Proxy>, keyring: Keyring) -> Self {
        Self { proxy, keyring, apps: BTreeMap::new() }
    }

    pub fn put(&mut self, app: Rc<App>, gates: Vec<Arc<Gate>>) {
        let (earlier, service) = (self.apps.remove(&app.id))
            .map(|old| (old.secrets, Service { rest: None, ..old.service }))
            .unwrap_or_default();
        let secrets = Secrets::of(&app, &mut self.keyring, earlier);
        let (id, detours) = (app.id.clone(), Detours::new(&app));
        let new = Exposed { app, gates, destinations: Vec::new(), secrets, service, detours };
        self.apps.insert(id, Box::new(new));
    }

    /// The port that the App's Service leads to, if it has both.
    pub fn set_port(&mut self, id: &AppId, port: Option<u16>) {
        if let Some(exposed) = self.apps.get_mut(id) {
            exposed.service.port = port;
        }
    }

    pub fn delete(&mut self, id: &AppId) {
        self.apps.remove(id);
    }

    /// Puts all changes into effect, in one step.
    pub fn publish(&mut self) -> Findings {
        self.keyring.forget_unused();
        let mut findings = Findings::default();
        let (mut routes, mut certificates) = (Table::default(), Hosts::default());
        for (id, exposed) in &mut self.apps {
            let stale = exposed.refresh_destinations(&mut findings);
            exposed.refresh_door(&self.proxy, stale, &mut findings);
            for (route, destination) in exposed.app.spec.routes.iter().zip(&exposed.destinations) {
                routes.insert(route, destination.clone());
            }
            let Some(secrets) = &mut exposed.secrets else { continue };
            secrets.refresh_certificates(&exposed.app, &mut findings);
            for (host, key) in &secrets.offered {
                certificates.insert(host, key.clone());
            }
            if !secrets.offered.is_empty() && self.proxy.tls_address().is_none() {
                let text = "its certificate is unused, as there is no TLS listener; add \
                            --listen-tls ADDR";
                findings.problems.push(Problem::new(Some(id), text.into()));
            }
        }
        self.link(&mut findings);
        self.proxy.set_certificates(certificates);
        self.proxy.set_routes(routes);
        findings
    }

    /// Joins each App to its fallback, and reports the Apps that are named but do not exist.
    fn link(&self, findings: &mut Findings) {
        for (id, exposed) in &self.apps {
            let Exposed { app, detours, .. } = &**exposed;
            if app.spec.fallback.is_none() && app.spec.depends_on.is_empty() {
                continue;
            }
            findings.named.extend(app.dependencies());
            findings.named.extend(app.spec.fallback.iter().map(|other| id.sibling(&other.app)));
            let find = |id: &AppId| self.apps.get(id).map(|other| &*other.app);
            let namespace = self.apps.range(id.sibling("")..).map(|(id, _)| id);
            let broken =
                app.broken_references(find, namespace, findings.problems.len()).into_iter();
            findings.problems.extend(broken.map(|fault| Problem::new(Some(id), fault.to_string())));
            if let Some((detours, fallback)) = detours.as_ref().zip(app.spec.fallback.as_ref()) {
                let other = self.apps.get(&id.sibling(&fallback.app));
                detours.fall_back_to(other.map(|other| (&*other.app, other.targets(None))));
            }
        }
    }
}
