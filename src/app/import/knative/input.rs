//! Sorts Knative's objects in the input by kind.

use std::collections::HashMap;

use serde::Deserialize;

use super::cloud_run;
use super::history::History;
use crate::app::import::object::Object;
use crate::app::import::options::{Key, Options};

const GROUP: &str = "serving.knative.dev/";

#[derive(Default)]
pub struct Input<'a> {
    pub services: Vec<(Key, History<'a>)>,
    /// This has the index of each Service in `services`.
    pub places: HashMap<Key, usize>,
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
    /// Returns whether the object is one that the import accounts for.
    pub fn add(
        &mut self,
        object: &Object<'a>,
        api_version: &str,
        kind: &str,
        options: &Options,
    ) -> Result<bool, String> {
        let Some(version) = api_version.strip_prefix(GROUP) else { return Ok(false) };
        let object = object.checked()?;
        let key = || {
            let namespace = cloud_run::namespace(&object)?;
            Ok::<Key, String>(options.key(namespace, object.required("metadata.name")?))
        };
        match (version, kind) {
            ("v1", "Service") => {
                let key = key()?;
                let place = *self.places.entry(key.clone()).or_insert(self.services.len());
                match self.services.get_mut(place) {
                    Some((_, history)) => history.apply(&key.1, object)?,
                    None => self.services.push((key, History::new(object))),
                }
            }
            ("v1", "Revision") => {
                self.revisions.insert(key()?, object);
            }
            (_, "Service" | "Revision") => {
                return Err(object.at("apiVersion", format!("write {GROUP}v1")));
            }
            (_, "DomainMapping") => {
                let (namespace, host) = key()?;
                let target: Reference = object.required("spec.ref")?;
                if target.api_version.starts_with(GROUP) && target.kind == "Service" {
                    self.mappings.entry((namespace, target.name)).or_default().push((host, object));
                } else {
                    object.note("spec.ref", "is no Knative Service; use an Ingress");
                }
            }
            // A Service's own Route and Configuration only repeat what is in the Service.
            _ => return Ok(object.find("metadata.ownerReferences").is_some()),
        }
        Ok(true)
    }
}
