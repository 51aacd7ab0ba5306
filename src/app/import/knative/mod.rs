//! Knative Services, those of Cloud Run included, rewritten as Deployments and Apps.

mod cloud_run;
mod history;
mod input;
mod metadata;
mod pod;
mod revision;
mod service;
mod traffic;

use std::collections::HashSet;

use serde_json::Value;

pub use self::input::Input;
use super::options::Options;

/// Returns the objects for each Service, or an error.
pub fn convert(input: &Input<'_>, options: &Options) -> Vec<Result<Vec<Value>, String>> {
    let mut deployments = HashSet::new();
    let converted = input.services.iter().map(|(key, history)| {
        let objects = service::convert(key, history, input, options)?;
        let made = objects.iter().filter(|made| made["kind"] == "Deployment");
        let mut names = made.map(|made| made["metadata"]["name"].to_string());
        if let Some(name) = names.find(|name| !deployments.insert((&key.0, name.clone()))) {
            let message = format!("would make a second Deployment {name}; rename one");
            return Err(history.last.at("metadata.name", message));
        }
        Ok(objects)
    });
    let converted = converted.collect();

    let orphans = input.mappings.iter().filter(|(key, _)| !input.places.contains_key(key));
    let mut orphans: Vec<_> = orphans.flat_map(|(_, mappings)| mappings).collect();
    orphans.sort_by_key(|(_, mapping)| (mapping.file, mapping.node.line));
    for (_, mapping) in orphans {
        mapping.note("spec.ref.name", "this Service is not in the input; import the two together");
    }
    converted
}
