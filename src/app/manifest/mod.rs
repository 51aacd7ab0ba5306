//! Finds the Apps among a file's documents.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::annotations::PREFIX;
use super::crd::{API_VERSION, KIND};
use super::yaml::{self, Diagnostic, Node};
use super::{App, AppId, AppSpec, Origin, suggest, validate};

/// Kubernetes allows these fields under `metadata`. Only the first two matter in a file.
pub(super) const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A document that is an App, or may have been meant as one.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The id is `None` if the document has no readable name.
    pub id: Option<AppId>,
    pub line: usize,
    pub app: Result<App, Vec<Diagnostic>>,
}

impl From<Diagnostic> for Entry {
    fn from(error: Diagnostic) -> Self {
        Self { id: None, line: error.line, app: Err(vec![error]) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: AppSpec,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
}

/// Yields the documents in `text`, with each list replaced by its items.
pub fn objects(text: &str) -> impl Iterator<Item = Result<Node<'_>, Diagnostic>> {
    yaml::documents(text).flat_map(|document| {
        let mut objects = Vec::new();
        match document {
            Ok(document) => unpack(&document, &mut objects),
            Err(error) => objects.push(Err(error)),
        }
        objects
    })
}

fn unpack<'a>(node: &Node<'a>, objects: &mut Vec<Result<Node<'a>, Diagnostic>>) {
    let is_list = text_at(node, "kind").is_some_and(|kind| matches!(kind, "List" | "AppList"));
    let list = if is_list { node.get("items") } else { Some(node) };
    match list.map(|list| (list, list.items())) {
        Some((_, Some(items))) => items.iter().for_each(|item| unpack(item, objects)),
        Some((list, None)) if list.is_null() => {}
        _ if is_list => {
            objects.push(Err(node.error_at("items", "write the objects here, as a list")))
        }
        _ => objects.push(Ok(node.clone())),
    }
}

/// Reads an object as an App, unless it is of another kind.
pub fn entry(object: &Node<'_>, origin: Origin<'_>) -> Option<Entry> {
    if is_another_kind(object) {
        return None;
    }
    let app =
        read(object, origin).map_err(|errors| object.mistyped().map_or(errors, |one| vec![one]));
    let id = match &app {
        Ok(app) => Some(app.id.clone()),
        Err(_) => object.get("metadata").and_then(|metadata| metadata.read().ok()).and_then(id),
    };
    Some(Entry { id, line: object.line, app })
}

fn id(metadata: Metadata) -> Option<AppId> {
    let namespace = metadata.namespace.filter(|namespace| !namespace.is_empty());
    Some(AppId::new(namespace.as_deref().unwrap_or("default"), &metadata.name?))
}

fn text_at<'n>(node: &'n Node<'_>, name: &str) -> Option<&'n str> {
    node.get(name)?.text()
}

/// A near miss of the group or kind counts as an App, because skipping it would hide a typo.
fn is_another_kind(object: &Node<'_>) -> bool {
    let group = text_at(object, "apiVersion").and_then(|version| version.split('/').next());
    let owner = group.and_then(|group| group.split('.').next());
    let ours = owner.is_some_and(|owner| strsim::osa_distance(owner, "wakegate") <= 2);
    match text_at(object, "kind") {
        // Other projects have a kind App too.
        Some(kind) if kind.eq_ignore_ascii_case(KIND) => {
            !ours && group.is_some_and(|group| group.contains('.'))
        }
        Some(_) => !ours,
        // Other data is skipped, such as a package.json in the same folder.
        None => {
            let marks = ["apiVersion", "kind", "metadata", "spec", "revisions"];
            object.fields().next().is_some()
                && marks.iter().all(|mark| object.get(mark).is_none())
                && object.get("").and_then(Node::mistyped).is_none()
        }
    }
}

fn read(object: &Node<'_>, origin: Origin<'_>) -> Result<App, Vec<Diagnostic>> {
    let mut errors = metadata_errors(object);
    let document: Document = match object.read() {
        Ok(document) => document,
        Err(error) => return Err([errors, vec![error]].concat()),
    };
    for (field, found, right) in
        [("apiVersion", &document.api_version, API_VERSION), ("kind", &document.kind, KIND)]
    {
        if found != right {
            errors.push(object.error_at(field, format!("found `{found:.64}`; write {right}")));
        }
    }
    match id(document.metadata).map(|id| validate(id, document.spec, origin)) {
        Some(Ok(mut app)) if errors.is_empty() => {
            // An explicit `routes: []` opts out of the default route, as suits a database.
            let routes = object.get("spec").and_then(|spec| spec.get("routes")?.items());
            if routes.is_some_and(|routes| routes.is_empty()) {
                Arc::make_mut(&mut app.spec).routes.clear();
            }
            return Ok(app);
        }
        Some(Ok(_)) => {}
        Some(Err(invalid)) => errors
            .extend(invalid.into_iter().map(|error| object.error_at(&error.field, error.message))),
        None => errors.push(object.error_at("metadata.name", "is required; add it")),
    }
    errors.sort_by_key(|error| error.line);
    Err(errors)
}

fn metadata_errors(object: &Node<'_>) -> Vec<Diagnostic> {
    let Some(metadata) = object.get("metadata") else { return Vec::new() };
    let unknown = metadata.fields().find(|(name, _)| !METADATA.contains(name)).map(|(name, _)| {
        let remedy = suggest(name, METADATA, "check its indentation, or remove it");
        object
            .error_at(&format!("metadata.{name:.256}"), format!("there is no such field; {remedy}"))
    });
    let mut annotations = metadata.get("annotations").into_iter().flat_map(Node::fields);
    let misplaced = annotations.find(|(name, _)| name.starts_with(PREFIX)).map(|(name, _)| {
        let message = "has no effect on an App; use spec.scaling, or move it to the workload";
        object.error_at(&format!("metadata.annotations.{name:.256}"), message)
    });
    unknown.into_iter().chain(misplaced).collect()
}
