//! The other Apps that an App names: its dependencies and its fallback.

use super::{App, AppId, Fallback, FieldError, Revision, suggest};

/// Only this many errors get a "did you mean", because the search would be too slow for thousands
/// of Apps that all name the same missing one.
const MAX_SUGGESTIONS: usize = 16;
/// One search compares at most this many names, which covers a namespace written by hand.
const MAX_COMPARED: usize = 256;

impl App {
    pub fn dependencies(&self) -> impl Iterator<Item = AppId> {
        self.spec.depends_on.iter().map(|name| self.id.sibling(name))
    }

    /// Whether `revision` is one that the App's dependants wake.
    pub fn serves_dependants(&self, revision: &Revision) -> bool {
        revision.weight != Some(0) || !self.has_weights()
    }

    /// Returns the errors in this App's references to other Apps, which `find` looks up. The nearest of
    /// `names` is suggested for a missing one, unless `errors_so_far` is already high.
    pub fn broken_references<'a>(
        &self,
        find: impl Fn(&AppId) -> Option<&'a App>,
        names: impl Iterator<Item = &'a AppId> + Clone,
        errors_so_far: usize,
    ) -> Vec<FieldError> {
        let missing = |field: String, name: &str| {
            let near = names
                .clone()
                .take(if errors_so_far < MAX_SUGGESTIONS { MAX_COMPARED } else { 0 })
                .filter(|id| id.namespace == self.id.namespace);
            let remedy = suggest(
                name,
                near.filter(|id| **id != self.id).map(|id| &*id.name),
                "add it, or correct the name",
            );
            let namespace = &self.id.namespace;
            let message = format!("there is no App `{name}` in namespace {namespace}; {remedy}");
            FieldError { field, message }
        };
        let mut errors: Vec<_> = (self.dependencies().enumerate())
            .filter(|(_, id)| find(id).is_none())
            .map(|(index, id)| missing(format!("spec.dependsOn[{index}]"), &id.name))
            .collect();
        if let Some(Fallback { app: name, .. }) = self.spec.fallback.as_deref() {
            let field = String::from("spec.fallback.app");
            match find(&self.id.sibling(name)) {
                None => errors.push(missing(field, name)),
                Some(other) if !other.has_weights() => {
                    let message =
                        format!("no revision of `{name}` has a weight; give one a weight");
                    errors.push(FieldError { field, message });
                }
                Some(_) => {}
            }
        }
        errors
    }
}
