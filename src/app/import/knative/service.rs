//! One Knative Service as a Deployment for each of its revisions, and an App.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cloud_run::{self, ServiceSettings};
use super::history::History;
use super::input::Input;
use super::metadata::Metadata;
use super::pod::Names;
use super::revision::{self, Converted, Timeouts};
use super::traffic;
use crate::app::ScalingSpec;
use crate::app::crd::{API_VERSION, KIND};
use crate::app::import::options::{Key, Options};

const KNOWN: [(&str, &[&str]); 2] =
    [("spec", &["template", "traffic"]), ("spec.template", &["metadata", "spec"])];

pub fn convert(
    key @ (namespace, name): &Key,
    history: &History<'_>,
    input: &Input<'_>,
    options: &Options,
) -> Result<Vec<Value>, String> {
    let service = &history.last;
    let top = ["apiVersion", "kind", "metadata", "spec", "status"];
    service.note_others(&service.node, "", &top);
    for (path, known) in KNOWN {
        service.find(path).inspect(|node| service.note_others(node, path, known));
    }
    let mut metadata = Metadata::read(service, "metadata")?;
    let settings = ServiceSettings::take(&mut metadata.annotations);
    let cluster_local = traffic::take_cluster_local(&mut metadata.labels) || settings.is_internal;
    metadata.drop_knative_keys(service, "metadata");
    let named = cloud_run::namespace(service)?;
    if named != service.text("metadata.namespace")? && options.namespace.is_none() {
        service.note("metadata.namespace", "is the project's number; give --namespace");
    }
    let written_namespace = options.namespace_for(named);
    let object = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = metadata.to_json(Some(name), written_namespace.as_deref());
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };

    let (latest, latest_deployment) = latest(history, name)?;
    let targets = traffic::targets(service, &latest)?;
    // The map has each revision's weight, and the field that first names the revision.
    let mut weights = BTreeMap::from([(&latest, (0, None))]);
    weights.extend(history.earlier.keys().map(|revision| (revision, (0, None))));
    for target in &targets {
        let (weight, field) = weights.entry(&target.revision).or_default();
        *weight += target.percent;
        field.get_or_insert(&target.field);
    }

    let (mut objects, mut revisions, mut timeouts) = (Vec::new(), Vec::new(), Vec::new());
    for (&revision, &(weight, field)) in &weights {
        let deployment = if *revision == latest { &latest_deployment } else { revision };
        let mut entry = json!({"name": revision, "workload": {"name": deployment}});
        if weights.len() > 1 {
            entry["weight"] = weight.into();
        }
        let names = Names { service: name, revision };
        let template =
            if *revision == latest { Some(service) } else { history.earlier.get(revision) };
        let stored = input.revisions.get(&(namespace.clone(), revision.clone()));
        let source = template.zip(Some("spec.template.")).or(stored.zip(Some("")));
        if let Some((source, root)) = source {
            let mut converted = revision::convert(source, root, &names)?;
            settings.apply(&mut converted.scaling, weight);
            if field.is_none() {
                // Knative keeps no pods for a revision that no route leads to.
                (converted.scaling.min_scale, converted.scaling.initial_scale) = (None, None);
            }
            add_settings(&mut entry, &converted);
            timeouts.push(converted.timeouts);
            objects.push(object("apps/v1", "Deployment", deployment, converted.deployment_spec));
        } else if let Some(field) = field {
            let why = format!(
                "{revision:.64} is not in the input, so its requests wait until you create a \
                 Deployment of that name; or import `kubectl get ksvc,revision -o yaml`"
            );
            service.note(&format!("{field}.revisionName"), why);
        }
        revisions.push(entry);
    }

    let mut routes = traffic::routes(service, key, &targets, cluster_local, options)?;
    for (host, mapping) in input.mappings.get(key).into_iter().flatten() {
        routes.push(json!({"hosts": [host]}));
        let why = "name this Secret in your Ingress, or in the route's tls.secretName";
        if mapping.find("spec.tls").is_some() {
            mapping.note("spec.tls", why);
        }
    }
    if timeouts.windows(2).any(|pair| pair[0] != pair[1]) {
        let why = "the revisions have different timeouts and an App has one set: the longest";
        service.note("spec.traffic", why);
    }
    let spec = app_spec(name, routes, revisions, &timeouts);
    service.check_app(key, &spec)?;
    objects.push(object(API_VERSION, KIND, name, spec));
    Ok(objects)
}

/// Returns the names of the template's revision, and of its Deployment.
fn latest(history: &History<'_>, name: &str) -> Result<(String, String), String> {
    let service = &history.last;
    let created = service.text("status.latestCreatedRevisionName")?;
    let field = "status.latestReadyRevisionName";
    if let Some(ready) = service.text(field)?.filter(|ready| Some(ready) != created.as_ref()) {
        let why = format!(
            "{ready:.64} is what Knative serves, since the template has not become ready; the App \
             uses the template"
        );
        service.note(field, why);
    }
    Ok(match service.text("spec.template.metadata.name")? {
        Some(written) => (written.clone(), written),
        None if !history.earlier.is_empty() => (history.generated_name(name), name.into()),
        None => (created.unwrap_or("latest".into()), name.into()),
    })
}

fn add_settings(entry: &mut Value, converted: &Converted) {
    entry["port"] = converted.serving.port.into();
    if converted.serving.h2c {
        entry["protocol"] = "h2c".into();
    }
    if converted.scaling != ScalingSpec::default() {
        entry["scaling"] = json!(converted.scaling);
    }
}

fn app_spec(name: &str, routes: Vec<Value>, mut revisions: Vec<Value>, all: &[Timeouts]) -> Value {
    let mut spec = json!({"service": {"name": name, "port": 80}});
    if let [Value::Object(only)] = &mut revisions[..]
        && let Some(scaling) = only.remove("scaling")
    {
        spec["scaling"] = scaling;
    }
    spec["revisions"] = revisions.into();
    if !routes.is_empty() {
        spec["routes"] = routes.into();
    }
    // If any revision leaves a timeout unset, the App gets wakegate's default for it.
    let longest = |of: fn(&Timeouts) -> Option<_>| {
        all.iter().map(of).collect::<Option<Vec<_>>>()?.into_iter().max()
    };
    if let Some(span) = longest(|timeouts| timeouts.first_byte) {
        spec["hold"]["timeout"] = json!(span);
        spec["timeouts"]["responseStart"] = json!(span);
    }
    if let Some(span) = longest(|timeouts| timeouts.idle) {
        spec["timeouts"]["stall"] = json!(span);
    }
    spec
}
