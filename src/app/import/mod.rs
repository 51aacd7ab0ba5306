//! Other autoscalers' manifests, rewritten as Apps.

mod keda;
mod knative;
mod object;
mod options;

use std::cell::RefCell;
use std::path::Path;

use serde_json::Value;

use self::object::Object;
pub use self::options::Options;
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
    let (mut knative, mut keda) = (knative::Input::default(), keda::Input::default());
    for (file, text) in files {
        for node in manifest::objects(text) {
            let object =
                node.map(|node| Object { file, node, notes }).map_err(|f| f.describe(file));
            let added = object.and_then(|object| {
                let (api_version, kind) = object.identify()?;
                if !(knative.add(&object, &api_version, &kind, options)?
                    || keda.add(&object, &api_version, &kind, options)?)
                {
                    let why = format!("{kind:.64} of {api_version:.64} is left out of the output");
                    object.note("kind", why);
                }
                Ok(())
            });
            imported.errors.extend(added.err());
        }
    }
    for converted in
        knative::convert(&knative, options).into_iter().chain(keda::convert(&keda, options))
    {
        match converted {
            Ok(objects) => imported.objects.extend(objects),
            Err(error) => imported.errors.push(error),
        }
    }
    imported.notes = notes.take();
    imported
}
