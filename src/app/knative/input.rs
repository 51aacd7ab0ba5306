//! Sorts the objects of the input by kind, and notes those that cannot be imported.

use std::collections::HashMap;

use serde::Deserialize;

use super::object::Object;

const GROUP: &str = "serving.knative.dev/";

/// What a manifest leaves to the cluster's configuration.
#[derive(Default)]
pub struct Options {
    /// The namespace of objects that name none.
    pub namespace: Option<String>,
    /// Public hosts are `<name>.<namespace>.<domain>`.
    pub domain: Option<String>,
}

impl Options {
    pub fn namespace_of(&self, object: &Object<'_>) -> Result<Option<String>, String> {
        Ok(object.text("metadata.namespace")?.or_else(|| self.namespace.clone()))
    }
}

/// A namespace and a name.
pub type Key = (String, String);

#[derive(Default)]
pub struct Input<'a> {
    pub services: Vec<(Key, Object<'a>)>,
    pub revisions: HashMap<Key, Object<'a>>,
    /// These are the hosts of DomainMappings, by the Service that they lead to.
    pub mappings: HashMap<Key, Vec<(String, Object<'a>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
}

impl<'a> Input<'a> {
    pub fn add(&mut self, object: Object<'a>, options: &Options) -> Result<(), String> {
        let api_version: String = object.required("apiVersion")?;
        let kind: String = object.required("kind")?;
        let key = || {
            let namespace = options.namespace_of(&object)?.unwrap_or_else(|| "default".into());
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
                    object.note("spec.ref", "is no Knative Service; use an Ingress");
                }
            }
            // A Service's own Route and Configuration only repeat what is in the Service.
            (Some(_), _) if object.find("metadata.ownerReferences").is_some() => {}
            _ => object
                .note("kind", format!("{kind:.64} of {api_version:.64} is left out of the output")),
        }
        Ok(())
    }
}
