//! The interceptor's hosts, paths and headers as routes.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Kind, Route};
use crate::app::import::object::Object;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default)]
    hosts: Vec<String>,
    #[serde(default)]
    paths: Vec<PathMatch>,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
struct PathMatch {
    value: String,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: Option<String>,
}

pub fn convert(Route { kind, object, .. }: &Route<'_>) -> Result<Vec<Value>, String> {
    if *kind == Kind::InterceptorRoute {
        let rules: Vec<Rule> = object.optional("spec.rules")?.unwrap_or_default();
        let each = |(index, rule)| route(object, &format!("spec.rules[{index}]"), rule);
        return Ok(rules.into_iter().enumerate().filter_map(each).collect());
    }
    let mut hosts: Vec<String> = object.optional("spec.hosts")?.unwrap_or_default();
    hosts.extend(object.text("spec.host")?);
    let prefixes: Vec<String> = object.optional("spec.pathPrefixes")?.unwrap_or_default();
    let paths = prefixes.into_iter().map(|value| PathMatch { value }).collect();
    let headers = object.optional("spec.headers")?.unwrap_or_default();
    Ok(route(object, "spec", Rule { hosts, paths, headers }).into_iter().collect())
}

/// A rule that cannot be kept as narrow as it was gets no route.
fn route(object: &Object<'_>, at: &str, Rule { mut hosts, paths, headers }: Rule) -> Option<Value> {
    if hosts.is_empty() || hosts.iter().any(|host| host == "*") {
        let why = "no route takes every host; lead those requests to the App's Service";
        object.note(&format!("{at}.hosts"), why);
        hosts.retain(|host| host != "*");
    }
    let headers = headers.into_iter().map(|header| Some((header.name, header.value?)));
    let Some(headers) = headers.collect::<Option<BTreeMap<_, _>>>() else {
        let why = "has a header with no value, so its route is left out; give the header a value";
        object.note(&format!("{at}.headers"), why);
        return None;
    };
    // Routes match a host whatever its port.
    let hosts =
        distinct(hosts.iter().filter_map(|host| host.split(':').next()).map(str::to_lowercase));
    let paths = distinct(paths.iter().map(|path| format!("/{}", path.value.trim_matches('/'))));
    let mut route = json!({"hosts": hosts});
    if !paths.is_empty() {
        route["paths"] = paths.into();
    }
    if !headers.is_empty() {
        route["headers"] = json!(headers);
    }
    (!hosts.is_empty()).then_some(route)
}

fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
