//! A Service's traffic block as weights, and its addresses as routes.

use std::collections::{BTreeMap, HashMap};

use http::Uri;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::app::import::object::Object;
use crate::app::import::options::{Key, Options};

/// Knative uses this domain until an operator sets another.
const CLUSTER_DOMAIN: &str = "svc.cluster.local";
const FIELDS: [&str; 5] = ["revisionName", "latestRevision", "percent", "tag", "url"];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    revision_name: Option<String>,
    percent: Option<u32>,
    tag: Option<String>,
    url: Option<String>,
}

pub struct Target {
    /// The manifest names the target at this path.
    pub field: String,
    pub revision: String,
    pub percent: u32,
    tag: Option<String>,
}

/// `latest` is the name of the template's revision.
pub fn targets(service: &Object<'_>, latest: &str) -> Result<Vec<Target>, String> {
    let mut entries: Vec<Entry> = service.optional("spec.traffic")?.unwrap_or_default();
    let nodes = service.find("spec.traffic").and_then(|node| node.items()).unwrap_or_default();
    for (index, node) in nodes.iter().enumerate() {
        service.note_others(node, &format!("spec.traffic[{index}]"), &FIELDS);
    }
    if entries.is_empty() {
        entries.push(Entry::default());
    }
    let default_percent = if entries.len() == 1 { 100 } else { 0 };
    let targets = entries.into_iter().enumerate().map(|(index, entry)| Target {
        field: format!("spec.traffic[{index}]"),
        revision: entry.revision_name.filter(|name| !name.is_empty()).unwrap_or(latest.into()),
        percent: entry.percent.unwrap_or(default_percent),
        tag: entry.tag.filter(|tag| !tag.is_empty()),
    });
    let targets: Vec<_> = targets.collect();
    match targets.iter().map(|target| u64::from(target.percent)).sum::<u64>() {
        100 => Ok(targets),
        sum => Err(service.at("spec.traffic", format!("adds up to {sum} percent; make it 100"))),
    }
}

/// Takes the label that keeps a Service inside the cluster out of `labels`.
pub fn take_cluster_local(labels: &mut BTreeMap<String, String>) -> bool {
    let keys = ["networking.knative.dev/visibility", "serving.knative.dev/visibility"];
    keys.map(|key| labels.remove(key)).iter().flatten().any(|value| value == "cluster-local")
}

/// Returns the routes on the shared listeners, which anyone who can reach wakegate may use.
pub fn routes(
    service: &Object<'_>,
    (namespace, name): &Key,
    targets: &[Target],
    cluster_local: bool,
    options: &Options,
) -> Result<Vec<Value>, String> {
    let host_of = |url: Option<String>| Some(url?.parse::<Uri>().ok()?.host()?.to_owned());
    let is_internal = |host: &String| host.split('.').skip(1).take(2).eq([&**namespace, "svc"]);
    let no_address = |target: &Target| {
        let why = "gets no address: an App has one Service, and a route would make the revision \
                   reachable from outside; give the revision an App of its own";
        service.note(&format!("{}.tag", target.field), why);
    };
    let tagged = targets.iter().filter_map(|target| Some((target, target.tag.as_deref()?)));
    // Knative also keeps a host inside the cluster for a label on its Kubernetes Service, or for
    // want of a domain. Only the status shows that.
    let live = host_of(service.text("status.url")?);
    if cluster_local || live.as_ref().is_some_and(is_internal) {
        if !cluster_local && options.domain.is_some() {
            let why = "is inside the cluster, so --domain does not apply; to publish the App, add \
                       a route";
            service.note("status.url", why);
        }
        tagged.for_each(|(target, _)| no_address(target));
        return Ok(Vec::new());
    }

    // A host under run.app belongs to Google, and cannot be moved.
    let live = live.filter(|host| options.domain.is_none() && !host.ends_with(".run.app"));
    let domain = options.domain.as_deref().unwrap_or(CLUSTER_DOMAIN);
    let host = live.clone().unwrap_or_else(|| format!("{name}.{namespace}.{domain}"));
    if live.is_none() && options.domain.is_none() {
        let why = format!("the public host is not in the manifest, so it is {host}; give --domain");
        service.note("metadata.name", why);
    }
    // A cluster may have its own pattern for the hosts of tags.
    let seen: Vec<Entry> = service.optional("status.traffic")?.unwrap_or_default();
    let seen: HashMap<_, _> =
        seen.into_iter().filter_map(|entry| Some((entry.tag?, host_of(entry.url)?))).collect();
    let mut routes = vec![json!({"hosts": [host]})];
    for (target, tag) in tagged {
        let host = match seen.get(tag) {
            Some(seen) if is_internal(seen) => {
                no_address(target);
                continue;
            }
            Some(seen) if live.is_some() => seen.clone(),
            _ => format!("{tag}-{host}"),
        };
        routes.push(json!({"hosts": [host], "revision": target.revision}));
    }
    Ok(routes)
}
