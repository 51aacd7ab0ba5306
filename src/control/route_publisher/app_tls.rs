//! One App's certificates, and the certificate authorities (CAs) that verify its pods.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::report::PublishReport;
use super::tls_store::{TlsStore, Watched};
use crate::app::{App, AppId};
use crate::status::Problem;
use crate::upstream::Trust;

#[derive(Default)]
pub struct AppTls {
    /// This has an entry for each revision, and `certificates` one for each route.
    authorities: Vec<Option<Rc<Watched<Trust>>>>,
    certificates: Vec<Option<Rc<Watched<CertifiedKey>>>>,
    /// The CAs that the current destinations were built with, by revision.
    trusted: BTreeMap<String, Arc<Trust>>,
    /// The revisions whose CA has not been read yet. Their requests wait on these channels.
    awaited: BTreeMap<String, watch::Sender<Option<Trust>>>,
    /// The certificates that the TLS listener offers, by host.
    pub offered: BTreeMap<String, Arc<CertifiedKey>>,
}

impl AppTls {
    /// Returns `None` for an App without TLS. What its `previous` version had read stays in use.
    pub fn of(app: &App, tls_store: &TlsStore, previous: Option<Box<Self>>) -> Option<Box<Self>> {
        let authorities: Vec<_> = (app.spec.revisions.iter())
            .map(|revision| Some(tls_store.trust(&app.id, revision.tls.as_ref()?)))
            .collect();
        let certificates: Vec<_> = (app.spec.routes.iter())
            .map(|route| Some(tls_store.certificate(&app.id, route.tls.as_ref()?)))
            .collect();
        (authorities.iter().any(Option::is_some) || certificates.iter().any(Option::is_some))
            .then(|| Box::new(Self { authorities, certificates, ..*previous.unwrap_or_default() }))
    }

    /// Returns whether any revision's CA has changed.
    pub fn refresh_trust(&mut self, app: &App, report: &mut PublishReport) -> bool {
        let mut trusted = BTreeMap::new();
        let mut awaited = std::mem::take(&mut self.awaited);
        let mut changed = false;
        for (revision, authority) in app.spec.revisions.iter().zip(&self.authorities) {
            let Some(authority) = authority else { continue };
            let what = format!("the authority for the pods of {}", revision.name);
            let last = self.trusted.get(&revision.name);
            if let Some(trust) = current_or_last(&app.id, &what, authority, last, report) {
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

    /// A channel with the CA for a revision's pods, which holds `None` until that has been read.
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
                let last = self.offered.get(host);
                let key = current_or_last(&app.id, &what, certificate, last, report);
                offered.extend(key.map(|key| (host.clone(), key)));
            }
        }
        self.offered = offered;
    }
}

/// The current value of `watched`, or else `last`, so that an edit that names a bad file changes
/// nothing. Whatever is wrong with it goes into `report`.
fn current_or_last<T>(
    app: &AppId,
    what: &str,
    watched: &Watched<T>,
    last: Option<&Arc<T>>,
    report: &mut PublishReport,
) -> Option<Arc<T>> {
    let reading = watched.read();
    report.secrets_pending |= reading.is_none();
    let (good, problem) = reading.unwrap_or_default();
    let value = good.or_else(|| last.cloned());
    if value.is_none() {
        report.out_of_service.push(app.clone());
    }
    if let Some(problem) = problem {
        let effect = if value.is_some() { "stays as it was" } else { "is missing" };
        report.problems.push(Problem::new(Some(app), format!("{what} {effect}: {problem}")));
    }
    value
}
