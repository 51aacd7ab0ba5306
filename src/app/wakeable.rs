//! Whether an App's own settings give a sleeping revision a way to be woken.

use super::{App, Revision, Route};

impl App {
    /// Whether any revision gets the requests that no route pins.
    pub(super) fn has_weights(&self) -> bool {
        self.spec.revisions.iter().any(|revision| revision.weight != Some(0))
    }

    /// A weight of 0 takes a revision out of use on purpose, as removing it does. Such a revision
    /// therefore counts as wakeable whenever its App can be reached at all.
    pub fn wakes_on_request(&self, revision: &Revision) -> bool {
        let leads_there = |route: &Route| match &route.revision {
            Some(pinned) => *pinned == revision.name || revision.weight == Some(0),
            None => self.has_weights(),
        };
        self.spec.routes.iter().any(|route| route.wakes() && leads_there(route))
            || (self.spec.service.is_some() && self.has_weights())
    }
}
