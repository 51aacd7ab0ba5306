//! The objects of KEDA's HTTP add-on, rewritten as Apps. Their workloads stay as they are.

mod input;
mod routes;
mod scaling;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::input::Input;
use self::input::{Kind, Route};
use super::object::Object;
use super::options::Options;
use crate::app::crd::{API_VERSION, KIND};
use crate::app::{PortRef, Span};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServicePort {
    name: Option<String>,
    port: u16,
    target_port: Option<PortRef>,
}

/// Returns the App for each HTTPScaledObject and InterceptorRoute, or an error.
pub fn convert(input: &Input<'_>, options: &Options) -> Vec<Result<Vec<Value>, String>> {
    let apps = input.routes().map(|route| Ok(vec![app(route, input, options)?])).collect();
    input.note_unused();
    apps
}

fn app(route: &Route<'_>, input: &Input<'_>, options: &Options) -> Result<Value, String> {
    let Route { key, kind, object } = route;
    for (path, known) in kind.fields() {
        object.find(path).inspect(|node| object.note_others(node, path, known));
    }
    let (workload, scaling) = scaling::convert(route, input.scaled_object(route))?;
    let revision = json!({"name": "v1", "workload": workload, "port": pod_port(route, input)?});
    // The workload's own Service stays, since KEDA needs it until the traffic has moved.
    let service = json!({"name": format!("{}-gate", key.1), "port": 80});
    let mut spec = json!({"service": service, "revisions": [revision], "scaling": scaling});
    let routes = routes::convert(route)?;
    if !routes.is_empty() {
        spec["routes"] = routes.into();
    }
    for path in ["spec.timeouts.conditionWait", "spec.timeouts.readiness"] {
        if let Some(timeout) = timeout(object, path)? {
            spec["hold"]["timeout"] = json!(timeout);
        }
    }
    if let Some(timeout) = timeout(object, "spec.timeouts.responseHeader")? {
        spec["timeouts"]["responseStart"] = json!(timeout);
    }
    if timeout(object, "spec.timeouts.request")?.is_some() {
        object.note("spec.timeouts.request", "has no counterpart: a flowing answer is not cut off");
    }
    if let Some(count) = object.optional::<u32>("spec.coldStart.maxPendingRequests")? {
        spec["hold"]["maxRequests"] = count.into();
    }
    let fallback = "names a Service; give its workload an App, and name that in fallback.app";
    for (path, why) in [
        ("spec.coldStartTimeoutFailoverRef", fallback),
        ("spec.coldStart.fallback", fallback),
        ("spec.coldStart.placeholder", "is left out; waitingPage does this for browsers"),
        ("spec.staticRoutes", "is left out; add routes with `wake: false` and whileAsleep"),
    ] {
        object.find(path).inspect(|_| object.note(path, why));
    }
    object.check_app(key, &spec)?;

    let mut metadata = json!({"name": key.1});
    if let Some(namespace) = options.namespace_for(object.text("metadata.namespace")?) {
        metadata["namespace"] = namespace.into();
    }
    if let Some(labels) = object.optional::<BTreeMap<String, String>>("metadata.labels")? {
        metadata["labels"] = json!(labels);
    }
    Ok(json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}))
}

/// KEDA shows a timeout that is not set as 0s.
fn timeout(object: &Object<'_>, path: &str) -> Result<Option<Span>, String> {
    Ok(object.optional(path)?.filter(|span: &Span| !span.0.is_zero()))
}

/// KEDA names a port of the Service, and an App names the pod's port behind it.
fn pod_port(route: &Route<'_>, input: &Input<'_>) -> Result<PortRef, String> {
    let Route { key: (namespace, _), kind, object } = route;
    let target =
        if *kind == Kind::HttpScaledObject { "spec.scaleTargetRef" } else { "spec.target" };
    let (by_name, by_number) = (format!("{target}.portName"), format!("{target}.port"));
    let (field, wanted) = match object.text(&by_name)? {
        Some(name) => (by_name, PortRef::Name(name)),
        None => (by_number.clone(), PortRef::Number(object.required(&by_number)?)),
    };
    let name: String = object.required(&format!("{target}.service"))?;
    let Some(service) = input.services.get(&(namespace.clone(), name)) else {
        let why = "is the Service's port, and was taken for the pod's; check that, or import the \
                   Service too";
        object.note(&field, why);
        return Ok(wanted);
    };
    let ports: Vec<ServicePort> = service.required("spec.ports")?;
    let port = ports.into_iter().find(|port| match &wanted {
        PortRef::Name(name) => port.name.as_ref() == Some(name),
        PortRef::Number(number) => port.port == *number,
    });
    let port = port.ok_or_else(|| object.at(&field, "is no port of that Service; correct it"))?;
    Ok(port.target_port.unwrap_or(PortRef::Number(port.port)))
}
