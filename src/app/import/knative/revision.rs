//! A Service's template, or a Revision, as a Deployment and the settings that go in the App.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cloud_run;
use super::metadata::Metadata;
use super::pod::{self, Names, Serving};
use crate::app::annotations::{self, PREFIX};
use crate::app::import::object::Object;
use crate::app::limits::MAX_SCALE;
use crate::app::{ScalingSpec, Span};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const PROGRESS_DEADLINE: &str = "serving.knative.dev/progress-deadline";
/// Knative adds these fields to a pod's spec. In each, 0 means unset.
const LIMITS: [&str; 4] =
    ["containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds"];

pub struct Converted {
    pub deployment_spec: Value,
    pub serving: Serving,
    pub scaling: ScalingSpec,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Timeouts {
    /// This counts from a request's arrival, so it bounds both the hold and the wait for the response.
    pub first_byte: Option<Span>,
    pub idle: Option<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resolved {
    name: String,
    image_digest: Option<String>,
}

/// `root` leads to the revision's `metadata` and `spec`: empty, or a path with its final dot.
pub fn convert(object: &Object<'_>, root: &str, names: &Names<'_>) -> Result<Converted, String> {
    let (at_metadata, at_spec) = (format!("{root}metadata"), format!("{root}spec"));
    let in_spec = |field: &str| format!("{at_spec}.{field}");
    let mut metadata = Metadata::read(object, &at_metadata)?;
    let mut scaling = take_scaling(&mut metadata.annotations, |key, message| {
        object.note(&format!("{at_metadata}.annotations.{key}"), message);
    });
    metadata.drop_knative_keys(object, &at_metadata);

    let mut pod: PodSpec = object.required(&at_spec)?;
    if let Some(node) = object.find(&at_spec) {
        object.note_lost(node, &at_spec, &json!(pod), &LIMITS);
    }
    let [concurrency, whole, response_start, idle] = LIMITS.map(|name| {
        let limit = object.optional::<u32>(&in_spec(name));
        limit.map(|limit| limit.filter(|limit| *limit > 0))
    });
    let (whole, response_start, idle) = (whole?, response_start?, idle?);
    scaling.concurrency_limit = concurrency?;
    if whole.is_some() {
        let why = "limits the wait for a pod, and then the wait for its answer to begin; an answer \
                   that keeps flowing is no longer cut off";
        object.note(&in_spec("timeoutSeconds"), why);
    }
    let span = |seconds: u32| Span::secs(seconds.into());
    let first_byte = whole.into_iter().chain(response_start).min().map(span);

    let mut pod_notes = Vec::new();
    cloud_run::adapt(&mut pod, cloud_run::is_export(object), &mut pod_notes);
    let serving =
        pod::complete(&mut pod, names, whole.unwrap_or(DEFAULT_TIMEOUT_SECONDS), &mut pod_notes)
            .map_err(|(field, why)| object.at(&in_spec(&field), why))?;
    pod_notes.into_iter().for_each(|(field, why)| object.note(&in_spec(&field), why));
    pin_images(&mut pod, object.optional("status.containerStatuses")?.unwrap_or_default());

    let selector = [("wakegate.dev/app", names.service), ("wakegate.dev/revision", names.revision)];
    let selector = BTreeMap::from(selector.map(|(key, value)| (key.to_owned(), value.to_owned())));
    metadata.labels.extend(selector.clone());
    let deployment_spec = json!({
        "selector": {"matchLabels": selector},
        "template": {"metadata": metadata.to_json(None, None), "spec": pod},
    });
    let timeouts = Timeouts { first_byte, idle: idle.map(span) };
    Ok(Converted { deployment_spec, serving, scaling, timeouts })
}

/// A Revision runs the digest that its image tag resolved to at its creation, and tags can move.
fn pin_images(pod: &mut PodSpec, resolved: Vec<Resolved>) {
    let digests = resolved.into_iter().filter_map(|image| Some((image.name, image.image_digest?)));
    let mut digests: BTreeMap<_, _> = digests.filter(|(_, digest)| !digest.is_empty()).collect();
    for container in &mut pod.containers {
        container.image = digests.remove(&container.name).or(container.image.take());
    }
}

/// Takes the annotations on scaling out of `all`. `note` gets a key, and why it is not followed.
fn take_scaling(
    all: &mut BTreeMap<String, String>,
    mut note: impl FnMut(&str, &str),
) -> ScalingSpec {
    let mut own: BTreeMap<_, _> = all.extract_if(.., |key, _| key.starts_with(PREFIX)).collect();
    let [class, metric, target] = ["class", "metric", "target"].map(|key| format!("{PREFIX}{key}"));
    let on_cpu = own.get(&class).is_some_and(|class| class.starts_with("hpa."))
        && !own.contains_key(&metric);
    if on_cpu && own.remove(&target).is_some() {
        note(&target, "is a share of CPU, which wakegate does not measure; set one in requests");
    }
    let read = annotations::read(&own);
    read.ignored.iter().for_each(|(key, why)| note(key, why));
    let mut scaling = read.under(&ScalingSpec::default());
    // Knative has no maximum by default, so it takes floors that wakegate's default would refuse.
    if scaling.highest_floor() > scaling.with_defaults().max_scale {
        scaling.max_scale.get_or_insert(MAX_SCALE);
    }
    match all.remove(PROGRESS_DEADLINE).map(|deadline| deadline.parse()) {
        Some(Ok(deadline)) => scaling.start_timeout = Some(deadline),
        Some(Err(error)) => note(PROGRESS_DEADLINE, &error.to_string()),
        None => {}
    }
    scaling
}
