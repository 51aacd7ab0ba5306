//! A Service that is given several times, read as if each had been applied in turn.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::app::import::object::Object;

const NAME: &str = "spec.template.metadata.name";

pub struct History<'a> {
    /// This gives the App its routes, its traffic and its latest revision.
    pub last: Object<'a>,
    /// These have the templates of the earlier revisions, by the revision's name.
    pub earlier: BTreeMap<String, Object<'a>>,
    generation: u32,
}

impl<'a> History<'a> {
    pub fn new(first: Object<'a>) -> Self {
        Self { last: first, earlier: BTreeMap::new(), generation: 1 }
    }

    pub fn apply(&mut self, service: &str, next: Object<'a>) -> Result<(), String> {
        let is_same = |path| {
            Ok::<_, String>(self.last.optional::<Value>(path)? == next.optional::<Value>(path)?)
        };
        if is_same("spec")? {
            return Err(next.at("metadata.name", "is given twice; remove one Service"));
        }
        if !is_same("spec.template")? {
            let name = self.last.text(NAME)?.unwrap_or_else(|| self.generated_name(service));
            self.earlier.insert(name, self.last.clone());
            self.generation += 1;
            if next.text(NAME)?.is_some_and(|name| self.earlier.contains_key(&name)) {
                return Err(next.at(NAME, "is given twice, to different templates; rename one"));
            }
        }
        self.last = next;
        Ok(())
    }

    /// Returns the name that Knative gives the last template's revision if that names none.
    pub fn generated_name(&self, service: &str) -> String {
        format!("{service}-{:05}", self.generation)
    }
}
