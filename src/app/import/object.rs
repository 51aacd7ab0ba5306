//! One object of the input, read field by field so that each note can name its file and line.

use std::cell::RefCell;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::options::Key;
use crate::app::yaml::{Diagnostic, Node};
use crate::app::{AppId, Origin, suggest, validate};

/// This bounds quadratic work: each field may get a note, and locating a note searches its maps.
const MAX_FIELDS: usize = 1000;

#[derive(Clone)]
pub struct Object<'a> {
    pub file: &'a Path,
    pub node: Node<'a>,
    /// All objects of an import share this list.
    pub notes: &'a RefCell<Vec<String>>,
}

impl<'a> Object<'a> {
    /// Returns the `apiVersion` and the `kind`.
    pub fn identify(&self) -> Result<(String, String), String> {
        let read = || Ok((self.required("apiVersion")?, self.required("kind")?));
        read().map_err(|error| self.mistyped().unwrap_or(error))
    }

    /// Returns a copy to convert, unless it has a mistyped character or is too large.
    pub fn checked(&self) -> Result<Self, String> {
        if let Some(error) = self.mistyped() {
            return Err(error);
        }
        let Some(line) = too_wide(&self.node) else { return Ok(self.clone()) };
        let message = format!("has a map of over {MAX_FIELDS} fields; remove some");
        Err(Diagnostic::new(line, message).describe(self.file))
    }

    /// Checks the spec of the App that was made from this object, as the cluster would.
    pub fn check_app(&self, (namespace, name): &Key, spec: &Value) -> Result<(), String> {
        let refused = |why| self.at("", format!("its App would be refused: {why}"));
        let spec = serde_json::from_value(spec.clone()).map_err(|e| refused(e.to_string()))?;
        validate(AppId::new(namespace, name), spec, Origin::Cluster).map(drop).map_err(|errors| {
            refused(errors.iter().take(8).map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })
    }

    fn mistyped(&self) -> Option<String> {
        self.node.mistyped().map(|error| error.describe(self.file))
    }

    /// Formats a message about a field, with its file and line.
    pub fn at(&self, field: &str, message: impl Into<String>) -> String {
        self.node.error_at(field, message).describe(self.file)
    }

    /// Tells the user that a field was not carried over as it was.
    pub fn note(&self, field: &str, message: impl Into<String>) {
        self.notes.borrow_mut().push(self.at(field, message));
    }

    /// Returns the value at a path of names, unless it is missing or null.
    pub fn find(&self, path: &str) -> Option<&Node<'a>> {
        path.split('.').try_fold(&self.node, Node::get).filter(|node| !node.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, String> {
        self.find(path).map(Node::read).transpose().map_err(|error| {
            let dot = if error.field.is_empty() || error.field.starts_with('[') { "" } else { "." };
            Diagnostic { field: format!("{path}{dot}{}", error.field), ..error }.describe(self.file)
        })
    }

    pub fn required<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        self.optional(path)?.ok_or_else(|| self.at(path, "is required; add it"))
    }

    /// An empty text counts as missing.
    pub fn text(&self, path: &str) -> Result<Option<String>, String> {
        Ok(self.optional(path)?.filter(|text: &String| !text.is_empty()))
    }

    /// Notes each field of `node`, which is at `path`, that is not among `known`.
    pub fn note_others(&self, node: &Node<'_>, path: &str, known: &[&str]) {
        for (name, _) in
            node.fields().filter(|(name, value)| !known.contains(name) && !value.is_null())
        {
            let remedy = suggest(name, known.iter().copied(), "check its spelling and indentation");
            let field = format!("{path}.{name:.256}");
            self.note(field.trim_start_matches('.'), format!("is not a known field; {remedy}"));
        }
    }

    /// Notes each field of `node`, at any depth, that `kept` lacks. The fields in `also` are exempt,
    /// because they are read elsewhere.
    pub fn note_lost(&self, node: &Node<'_>, path: &str, kept: &Value, also: &[&str]) {
        match kept {
            Value::Array(kept) => {
                let items = node.items().unwrap_or_default();
                for (index, (item, kept)) in items.iter().zip(kept).enumerate() {
                    self.note_lost(item, &format!("{path}[{index}]"), kept, &[]);
                }
            }
            Value::Object(kept) => {
                if node.fields().any(|(name, _)| !kept.contains_key(name)) {
                    let known = kept.keys().map(String::as_str).chain(also.iter().copied());
                    self.note_others(node, path, &known.collect::<Vec<_>>());
                }
                for (name, child) in node.fields() {
                    let Some(kept) = kept.get(name) else { continue };
                    self.note_lost(child, &format!("{path}.{name}"), kept, &[]);
                }
            }
            _ => {}
        }
    }
}

/// The line of the first map that has too many fields.
fn too_wide(node: &Node<'_>) -> Option<usize> {
    let mut children =
        node.fields().map(|(_, child)| child).chain(node.items().unwrap_or_default());
    node.fields().nth(MAX_FIELDS).map(|_| node.line).or_else(|| children.find_map(too_wide))
}
