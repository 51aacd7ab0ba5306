//! Knative Services, rewritten as Deployments and Apps.

mod metadata;
mod object;
mod pod;
mod revision;
mod service;
mod traffic;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use self::object::Object;
use super::manifest;

const GROUP: &str = "serving.knative.dev/";

/// What a manifest leaves to the cluster's configuration.
#[derive(Default)]
pub struct Options {
    /// The namespace of objects that name none.
    pub namespace: Option<String>,
    /// Public hosts are `<name>.<namespace>.<domain>`.
    pub domain: Option<String>,
}

/// Each note and error is one line, which starts with its file, line and field.
#[derive(Default)]
pub struct Imported {
    pub objects: Vec<Value>,
    /// What was not carried over.
    pub notes: Vec<String>,
    /// With any of these, `objects` is incomplete.
    pub errors: Vec<String>,
}

/// A namespace and a name.
type Key = (String, String);

#[derive(Default)]
struct Input<'a> {
    services: Vec<(Key, Object<'a>)>,
    revisions: HashMap<Key, Object<'a>>,
    /// Hosts, by the Service that they lead to.
    mappings: HashMap<Key, Vec<(String, Object<'a>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
}

/// Takes each file's name and text.
pub fn import(files: &[(&Path, String)], options: &Options) -> Imported {
    let mut imported = Imported::default();
    let mut input = Input::default();
    for (file, text) in files {
        for node in manifest::objects(text) {
            let object = node.map(|node| Object { file, node }).map_err(|f| f.describe(file));
            let added = object.and_then(|object| input.add(object, options, &mut imported.notes));
            imported.errors.extend(added.err());
        }
    }

    let (mut services, mut deployments) = (HashSet::new(), HashSet::new());
    for (key, object) in &input.services {
        if !services.insert(key) {
            imported.errors.push(object.at("metadata.name", "is given twice; remove one Service"));
            continue;
        }
        match service::convert(key, object, &input, options, &mut imported.notes) {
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
    imported.notes.extend(orphans.into_iter().map(|(_, mapping)| {
        mapping.at("spec.ref.name", "this Service is not in the input; import the two together")
    }));
    imported
}

impl<'a> Input<'a> {
    fn add(
        &mut self,
        object: Object<'a>,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<(), String> {
        let api_version: String = object.required("apiVersion")?;
        let kind: String = object.required("kind")?;
        let key = || {
            let namespace = object.namespace(options)?.unwrap_or_else(|| "default".into());
            Ok::<Key, String>((namespace, object.required("metadata.name")?))
        };
        match (api_version.strip_prefix(GROUP), kind.as_str()) {
            (Some("v1"), "Service") => self.services.push((key()?, object.within_limits()?)),
            (Some("v1"), "Revision") => {
                self.revisions.insert(key()?, object.within_limits()?);
            }
            (Some(_), "Service" | "Revision") => {
                return Err(object.at("apiVersion", format!("write {GROUP}v1")));
            }
            (Some(_), "DomainMapping") => {
                let (namespace, host) = key()?;
                let target: Reference = object.required("spec.ref")?;
                if target.api_version.starts_with(GROUP) && target.kind == "Service" {
                    self.mappings.entry((namespace, target.name)).or_default().push((host, object));
                } else {
                    notes.push(object.at("spec.ref", "is no Knative Service; use an Ingress"));
                }
            }
            // A Service's own Route and Configuration only repeat what is in the Service.
            (Some(_), _) if object.find("metadata.ownerReferences").is_some() => {}
            _ => {
                let message = format!("{kind:.64} of {api_version:.64} is left out of the output");
                notes.push(object.at("kind", message));
            }
        }
        Ok(())
    }
}
