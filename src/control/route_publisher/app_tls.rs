//! One App's certificates, and the authorities by which it trusts its pods.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::PublishReport;
use super::tls_store::{TlsStore, Watched};
use crate::app::{App, AppId};
use crate::status::Problem;
use crate::upstream::Trust;

#[derive(Default)]
pub struct AppTls {
    /// One for each revision.
    authorities: Vec<Option<Rc<Watched<Trust>>>>,
    /// One for each route.
    certificates: Vec<Option<Rc<Watched<CertifiedKey>>>>,
    /// What the destinations were made with, by revision.
    trusted: BTreeMap<String, Arc<Trust>>,
    /// For the revisions whose authority has not been read yet, and whose requests wait for it.
    awaited: BTreeMap<String, watch::Sender<Option<Trust>>>,
    /// What is on offer, by host.
    pub offered: BTreeMap<String, Arc<CertifiedKey>>,
}

impl AppTls {
    /// `None` for an App that names none. What its `earlier` version had read stays in use.
    pub fn of(
        app: &App,
        tls_store: &mut TlsStore,
        earlier: Option<Box<Self>>,
    ) -> Option<Box<Self>> {
        let authorities: Vec<_> = (app.spec.revisions.iter())
            .map(|revision| Some(tls_store.trust(&app.id, revision.tls.as_ref()?)))
            .collect();
        let certificates: Vec<_> = (app.spec.routes.iter())
            .map(|route| Some(tls_store.certificate(&app.id, route.tls.as_ref()?)))
            .collect();
        (authorities.iter().any(Option::is_some) || certificates.iter().any(Option::is_some))
            .then(|| Box::new(Self { authorities, certificates, ..*earlier.unwrap_or_default() }))
    }

    /// Gives whether a revision has a new authority.
    pub fn refresh_trust(&mut self, app: &App, report: &mut PublishReport) -> bool {
        let mut trusted = BTreeMap::new();
        let mut awaited = std::mem::take(&mut self.awaited);
        let mut changed = false;
        for (revision, authority) in app.spec.revisions.iter().zip(&self.authorities) {
            let Some(authority) = authority else { continue };
            let what = format!("the authority for the pods of {}", revision.name);
            let last = self.trusted.get(&revision.name);
            if let Some(trust) = report.take(&app.id, &what, authority, last) {
                changed |= !last.is_some_and(|last| Arc::ptr_eq(last, &trust));
                if let Some(waiting) = awaited.remove(&revision.name) {
                    waiting.send_replace(Some(Trust::clone(&trust)));
                }
                trusted.insert(revision.name.clone(), trust);
            } else if authority.read().is_none() {
                let waiting = awaited.remove(&revision.name).unwrap_or_default();
                self.awaited.insert(revision.name.clone(), waiting);
            }
        }
        self.trusted = trusted;
        changed
    }

    /// The authority for a revision's pods, now or once it has been read.
    pub fn trust(&self, revision: &str) -> watch::Receiver<Option<Trust>> {
        match self.awaited.get(revision) {
            Some(waiting) => waiting.subscribe(),
            None => watch::channel(self.trusted.get(revision).map(|trust| Trust::clone(trust))).1,
        }
    }

    pub fn refresh_certificates(&mut self, app: &App, report: &mut PublishReport) {
        let mut offered = BTreeMap::new();
        for (route, certificate) in app.spec.routes.iter().zip(&self.certificates) {
            let Some(certificate) = certificate else { continue };
            for host in &route.hosts {
                let what = format!("the certificate for {host}");
                let key = report.take(&app.id, &what, certificate, self.offered.get(host));
                offered.extend(key.map(|key| (host.clone(), key)));
            }
        }
        self.offered = offered;
    }
}

impl PublishReport {
    /// The value of `watched`, else `last`: an edit that names a bad file changes nothing.
    fn take<T>(
        &mut self,
        app: &AppId,
        what: &str,
        watched: &Watched<T>,
        last: Option<&Arc<T>>,
    ) -> Option<Arc<T>> {
        let Some(reading) = watched.read() else {
            self.secrets_pending = true;
            self.out_of_service.extend(last.is_none().then(|| app.clone()));
            return last.cloned();
        };
        let value = reading.good.or_else(|| last.cloned());
        if value.is_none() {
            self.out_of_service.push(app.clone());
        }
        if let Some(problem) = reading.problem {
            let effect = if value.is_some() { "stays as it was" } else { "is missing" };
            self.problems.push(Problem::new(Some(app), format!("{what} {effect}: {problem}")));
        }
        value
    }
}
