//! The next write that an App needs, in each lane. None is needed while the cluster is as it should be.

use std::net::TcpListener;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::events::Event;
use super::lane::{Failure, Job, Pace};
use super::published::Published;
use super::service::{Aim, Standing, Step};
use super::status::{Evidence, State, clip};
use super::{Books, Case, Operator};
use crate::app::crd::{API_VERSION, PLURAL};
use crate::app::{App, AppId, AppStatus, Blocker};
use crate::cluster::Write;
use crate::revision::Warning;

pub const STATUSES: Pace =
    Pace { what: "the status", per_second: 100, at_once: 4, rest: Duration::from_millis(500) };
/// Faster, since a replica that is stopping waits to be taken out of every slice.
pub const SERVICES: Pace =
    Pace { what: "the Service", per_second: 250, at_once: 8, rest: Duration::from_millis(50) };
pub const EVENTS: Pace =
    Pace { what: "an Event", per_second: 20, at_once: 2, rest: Duration::from_millis(100) };

impl Books {
    fn assess(&self, id: &AppId, case: &Case) -> Option<(Standing, Option<Step>)> {
        let Some((view, app)) = case.service.as_ref().zip(self.ledger.served(id)) else {
            return Some((Standing::Absent, None));
        };
        let (object, port) = (self.ledger.object(id)?, self.ledger.port(id));
        view.assess(&Aim { object, app, port, addresses: &self.addresses })
    }
}

impl Operator {
    /// What the cluster's view of an App says against a lower scale.
    pub fn blocker(&self, id: &AppId) -> Option<Blocker> {
        let books = self.books.borrow();
        if !self.cluster.apps_are_live(&id.namespace) {
            return Some(Blocker::Stale);
        }
        books.ledger.served(id)?.spec.service.as_ref()?;
        let case = books.cases.get(id)?;
        let Some(view) = case.service.as_ref().filter(|view| view.is_live()) else {
            return Some(Blocker::Stale);
        };
        match books.assess(id, case).map(|(standing, _)| standing) {
            Some(Standing::Leads) if view.has_ready_endpoint() => None,
            Some(Standing::Refused(_)) => Some(Blocker::OutOfService),
            _ if case.service_failure.is_some() => Some(Blocker::OutOfService),
            _ => Some(Blocker::ServicePending),
        }
    }

    pub(super) fn status_job(self: &Rc<Self>, id: &AppId) -> Option<Job> {
        let books = self.books.borrow();
        let (case, object) = (books.cases.get(id)?, books.ledger.object(id)?);
        let served = books.ledger.served(id);
        let published = served.iter().flat_map(|app| &app.spec.revisions).map(|revision| {
            case.revision(&revision.name).filter(|each| Some(&each.spec.app) == served)
        });
        let published: Vec<_> = published.collect::<Option<_>>()?;
        let bypass = bypass(&object.status, &published);
        let mut service = match (books.assess(id, case)?.0, &case.service_failure) {
            (Standing::Pending, Some(why)) => Standing::Refused(why.clone()),
            (standing, _) => standing,
        };
        let port = self.port(&books, id, served.map(Rc::as_ref), &service);
        let starved = port.is_none() && served.is_some_and(|app| app.spec.service.is_some());
        if starved {
            service =
                Standing::Refused("no port is left for its Service; widen --service-ports".into());
        }
        let problems = books.problems.get(id).map_or(&[][..], Vec::as_slice);
        let (state, status) =
            Evidence { object, served, published, problems, service, port }.status();
        if status == object.status && object.recorded.as_ref() == served {
            // Nothing announces that a port has come free.
            return starved.then(|| Box::pin(async { Err(Failure::Early) }) as Job);
        }

        let warnings = [warning(state, &object.status, &status), bypass];
        let status = AppStatus { accepted: served.map(|app| json!(app.spec).into()), ..status };
        let apps = format!("/apis/{API_VERSION}/namespaces/{}/{PLURAL}", id.namespace);
        let write = Write::status(&apps, &object.meta, json!(status));
        let (this, id) = (self.clone(), id.clone());
        Some(Box::pin(async move {
            this.cluster.api().write(write).await?;
            if let Some(case) = this.books.borrow_mut().cases.get_mut(&id) {
                warnings.into_iter().flatten().for_each(|event| this.announce(&id, case, event));
            }
            Ok(())
        }))
    }

    /// The port to record. One that is no longer needed is kept until nothing leads to it.
    fn port(
        &self,
        books: &Books,
        id: &AppId,
        served: Option<&App>,
        service: &Standing,
    ) -> Option<u16> {
        let (held, range) = (books.ledger.port(id), &self.config.ports);
        match served.map(|app| app.spec.service.is_some()) {
            Some(true) if held.is_some_and(|port| range.contains(&port)) => return held,
            Some(true) => {}
            Some(false) if *service == Standing::Absent => return None,
            _ => return held,
        }
        // At random, so that a port is seldom given out while a deleted App's callers still have it.
        let start = fastrand::u16(range.clone());
        let is_free = |port: &u16| {
            !books.ledger.is_taken(*port) && TcpListener::bind((self.ip, *port)).is_ok()
        };
        (start..=*range.end()).chain(*range.start()..start).find(is_free)
    }

    pub(super) fn service_job(self: &Rc<Self>, id: &AppId) -> Option<Job> {
        let books = self.books.borrow();
        let step = books.assess(id, books.cases.get(id)?)?.1?;
        let (this, id) = (self.clone(), id.clone());
        Some(Box::pin(async move {
            let result = match step {
                Step::Write(write) => this.cluster.api().write(write).await.map_err(Failure::from),
                Step::List(listing) => listing.carry_out(this.cluster.api()).await,
            };
            if let Some(case) = this.books.borrow_mut().cases.get_mut(&id) {
                case.service_failure = match &result {
                    Err(Failure::Api(error)) if !error.is_inconclusive() => Some(error.to_string()),
                    _ => None,
                };
                this.statuses.push(&id);
            }
            result
        }))
    }

    pub(super) fn event_job(self: &Rc<Self>, id: &AppId) -> Option<Job> {
        let Books { cases, ledger, .. } = &mut *self.books.borrow_mut();
        let instance = self.config.pod_name.as_deref().unwrap_or("wakegate");
        let write = cases.get_mut(id)?.events.as_mut()?.next(ledger.object(id)?, instance)?;
        self.events.push(id);
        let cluster = self.cluster.clone();
        Some(Box::pin(async move { Ok(cluster.api().write(write).await?) }))
    }
}

/// The Event for a fault that the stored status does not have yet. Failed starts have their own.
fn warning(state: State, old: &AppStatus, new: &AppStatus) -> Option<Event> {
    let new = new.conditions.first().filter(|ready| &*ready.status == "False")?;
    let known = (old.conditions.iter()).any(|old| {
        (&old.reason, old.observed_generation) == (&new.reason, new.observed_generation)
    });
    let is_news = !known && !matches!(state, State::FailedStart | State::ServicePending);
    is_news.then(|| Event {
        warning: true,
        reason: new.reason.to_string(),
        note: new.message.to_string(),
    })
}

/// The Event for a way past wakegate that the stored status does not have yet.
fn bypass(old: &AppStatus, published: &[&Published]) -> Option<Event> {
    let warnings = published.iter().flat_map(|each| &each.status.warnings);
    let bypasses =
        warnings.filter(|warning| matches!(warning, Warning::Blocked(Blocker::Bypass { .. })));
    let is_known =
        |note: &String| old.revisions.iter().any(|stored| stored.warnings.contains(note));
    let note = bypasses.map(|bypass| clip(&bypass.to_string())).find(|note| !is_known(note))?;
    Some(Event { warning: true, reason: "Bypassed".into(), note })
}
