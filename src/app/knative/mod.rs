//! Knative Services, rewritten as Deployments and Apps.

mod input;
mod metadata;
mod object;
mod pod;
mod revision;
mod service;
mod traffic;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use self::input::Input;
pub use self::input::Options;
use self::object::Object;
use super::manifest;

/// Each note and error is one line, which starts with its file, line and field.
#[derive(Default)]
pub struct Imported {
    pub objects: Vec<Value>,
    /// The notes say what was not carried over.
    pub notes: Vec<String>,
    /// With any of these, `objects` is incomplete.
    pub errors: Vec<String>,
}

/// `files` has the name and the text of each file.
pub fn import(files: &[(&Path, String)], options: &Options) -> Imported {
    let (mut imported, notes) = (Imported::default(), &RefCell::default());
    let mut input = Input::default();
    for (file, text) in files {
        for node in manifest::objects(text) {
            let object =
                node.map(|node| Object { file, node, notes }).map_err(|f| f.describe(file));
            let added = object.and_then(|object| input.add(object, options));
            imported.errors.extend(added.err());
        }
    }

    let (mut services, mut deployments) = (HashSet::new(), HashSet::new());
    for (key, object) in &input.services {
        if !services.insert(key) {
            imported.errors.push(object.at("metadata.name", "is given twice; remove one Service"));
            continue;
        }
        match service::convert(key, object, &input, options) {
            Ok(objects) => {
                let made = objects.iter().filter(|made| made["kind"] == "Deployment");
                let mut names = made.map(|made| made["metadata"]["name"].to_string());
                if let Some(name) = names.find(|name| !deployments.insert((&key.0, name.clone()))) {
                    let message = format!("would make a second Deployment {name}; rename one");
                    imported.errors.push(object.at("metadata.name", message));
                }
                imported.objects.extend(objects);
            }
            Err(error) => imported.errors.push(error),
        }
    }
    let orphans = input.mappings.iter().filter(|(key, _)| !services.contains(key));
    let mut orphans: Vec<_> = orphans.flat_map(|(_, mappings)| mappings).collect();
    orphans.sort_by_key(|(_, mapping)| (mapping.file, mapping.node.line));
    for (_, mapping) in orphans {
        mapping.note("spec.ref.name", "this Service is not in the input; import the two together");
    }
    imported.notes = notes.take();
    imported
}
