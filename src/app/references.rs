//! The other Apps that an App names: its dependencies and its fallback.

use super::{App, AppId, Fallback, FieldError, Revision, suggest};

/// The problems that get a search for the right name, which is too slow for thousands of Apps that
/// all miss the same one.
const MOST_EXPLAINED: usize = 16;
/// The names in one search: enough for the namespaces that people write by hand.
const MOST_COMPARED: usize = 256;

impl App {
    pub fn dependencies(&self) -> impl Iterator<Item = AppId> {
        self.spec.depends_on.iter().map(|name| self.id.sibling(name))
    }

    /// Whether `revision` is one that the App's dependants wake.
    pub fn serves_dependants(&self, revision: &Revision) -> bool {
        revision.weight != Some(0) || !self.has_weights()
    }

    /// What is wrong with its references to other Apps, which `find` looks up. `names` are
    /// offered in place of one that is misspelt, unless many problems are `known` already.
    pub fn broken_references<'a>(
        &self,
        find: impl Fn(&AppId) -> Option<&'a App>,
        names: impl Iterator<Item = &'a AppId> + Clone,
        known: usize,
    ) -> Vec<FieldError> {
        let missing = |field: String, name: &str| {
            let near = names
                .clone()
                .take(if known < MOST_EXPLAINED { MOST_COMPARED } else { 0 })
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
        let mut problems: Vec<_> = (self.dependencies().enumerate())
            .filter(|(_, id)| find(id).is_none())
            .map(|(index, id)| missing(format!("spec.dependsOn[{index}]"), &id.name))
            .collect();
        if let Some(Fallback { app: name, .. }) = self.spec.fallback.as_deref() {
            let field = String::from("spec.fallback.app");
            match find(&self.id.sibling(name)) {
                None => problems.push(missing(field, name)),
                Some(other) if !other.has_weights() => {
                    let message =
                        format!("no revision of `{name}` has a weight; give one a weight");
                    problems.push(FieldError { field, message });
                }
                Some(_) => {}
            }
        }
        problems
    }
}
