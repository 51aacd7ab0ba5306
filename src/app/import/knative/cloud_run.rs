//! What Cloud Run writes in Knative's format but Kubernetes would refuse, or take differently.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, Probe};

use super::pod::FieldNote;
use crate::app::ScalingSpec;
use crate::app::import::object::Object;

pub const DOMAIN: &str = "run.googleapis.com";
/// A Kubernetes probe has this period by default.
const USUAL_PERIOD: i32 = 10;

pub fn is_export(object: &Object<'_>) -> bool {
    let maps = ["metadata", "spec.template.metadata"].into_iter().filter_map(|at| object.find(at));
    let maps = maps.flat_map(|metadata| ["labels", "annotations"].map(|name| metadata.get(name)));
    let mut keys = maps.flatten().flat_map(|map| map.fields()).map(|(key, _)| key);
    keys.any(|key| key.starts_with(DOMAIN) || key == "cloud.googleapis.com/location")
}

/// Returns the namespace that an object names, unless that is a Google Cloud project's number.
pub fn namespace(object: &Object<'_>) -> Result<Option<String>, String> {
    let is_project = |name: &str| name.bytes().all(|b| b.is_ascii_digit()) && is_export(object);
    Ok(object.text("metadata.namespace")?.filter(|name| !is_project(name)))
}

/// Says what to do about a label or annotation of Cloud Run's, given without its domain.
pub fn remedy(setting: &str) -> &'static str {
    match setting {
        "ingress" | "invoker-iam-disabled" => {
            "is gone, as Cloud Run's IAM check is; restrict callers at your Ingress"
        }
        "cloudsql-instances" => "is gone; add the Cloud SQL Auth Proxy to the pod as a sidecar",
        "container-dependencies" => {
            "is gone, so the containers start together; make those that must come first init \
             containers with `restartPolicy: Always`"
        }
        "sessionAffinity" => "is gone; for the same effect, set the App's affinity.cookie",
        _ => "is a Cloud Run setting with no counterpart in wakegate",
    }
}

/// The annotations of a Service that apply to all its revisions together.
pub struct ServiceSettings {
    min_scale: Option<u32>,
    max_scale: Option<u32>,
    /// Only callers inside the network may reach it.
    pub is_internal: bool,
}

impl ServiceSettings {
    pub fn take(annotations: &mut BTreeMap<String, String>) -> Self {
        let [min_scale, max_scale] = ["minScale", "maxScale"].map(|name| {
            let key = format!("{DOMAIN}/{name}");
            let count = annotations.get(&key)?.parse::<u32>().ok()?;
            annotations.remove(&key);
            (count > 0).then_some(count)
        });
        let ingress = annotations.get(&format!("{DOMAIN}/ingress"));
        Self { min_scale, max_scale, is_internal: ingress.is_some_and(|from| from == "internal") }
    }

    /// Cloud Run divides the minimum among the revisions by their `percent` of the traffic.
    pub fn apply(&self, scaling: &mut ScalingSpec, percent: u32) {
        scaling.max_scale = scaling.max_scale.into_iter().chain(self.max_scale).min();
        let share = self.min_scale.map(|all| all.saturating_mul(percent).div_ceil(100));
        let share = share.map(|share| share.min(scaling.with_defaults().max_scale));
        scaling.min_scale = scaling.min_scale.max(share.filter(|share| *share > 0));
    }
}

/// Changes or notes the fields of a pod that only Cloud Run can run as they are.
pub fn adapt(pod: &mut PodSpec, is_export: bool, notes: &mut Vec<FieldNote>) {
    let mut note = |field: String, why| notes.push((field, why));
    if pod.service_account_name.take_if(|name| name.contains('@')).is_some() {
        let why = "is a Google account and is left out; name a Kubernetes ServiceAccount that is \
                   bound to it, as by Workload Identity";
        note("serviceAccountName".into(), why);
    }
    if pod.runtime_class_name.take_if(|name| name.starts_with(DOMAIN)).is_some() {
        let why = "is left out; Cloud Run adds the base image to this image, so build a whole one";
        note("runtimeClassName".into(), why);
    }
    for (key, _) in pod
        .node_selector
        .iter_mut()
        .flat_map(|labels| labels.extract_if(.., |key, _| key.starts_with(DOMAIN)))
    {
        let why = "matches no node and is left out; select your cluster's GPU nodes";
        note(format!("nodeSelector.{key}"), why);
    }
    pod.node_selector.take_if(|labels| labels.is_empty());

    let secret = "names a secret of Secret Manager, whose versions are its keys; create a \
                  Kubernetes Secret, and name that and its key";
    for (index, volume) in pod.volumes.iter().flatten().enumerate() {
        if volume.csi.as_ref().is_some_and(|csi| csi.driver.ends_with(DOMAIN)) {
            let why = "exists only on Cloud Run; name your cluster's driver, and its attributes";
            note(format!("volumes[{index}].csi.driver"), why);
        }
        if is_export && volume.secret.is_some() {
            note(format!("volumes[{index}].secret"), secret);
        }
    }
    for (index, container) in pod.containers.iter_mut().enumerate() {
        for (at, variable) in container.env.iter().flatten().enumerate() {
            let source = variable.value_from.as_ref().and_then(|from| from.secret_key_ref.as_ref());
            if source.is_some_and(|source| is_export || source.key == "latest") {
                note(format!("containers[{index}].env[{at}].valueFrom"), secret);
            }
        }
        if container.startup_probe.as_mut().is_some_and(spread_single_try) {
            let why = "is now tried each second for the same time; the kubelet would kill the \
                       container when its one try is refused";
            note(format!("containers[{index}].startupProbe"), why);
        }
    }
}

/// Cloud Run's default startup probe is one try that waits 240 s for the port to open.
fn spread_single_try(probe: &mut Probe) -> bool {
    let seconds = probe.period_seconds.max(probe.timeout_seconds).unwrap_or(0);
    let is_single = probe.failure_threshold == Some(1) && seconds > USUAL_PERIOD;
    if is_single {
        (probe.period_seconds, probe.failure_threshold) = (Some(1), Some(seconds));
        // A connection is accepted or refused at once, but a starting app may be slow to answer.
        let timeout = if probe.tcp_socket.is_some() { 1 } else { USUAL_PERIOD };
        probe.timeout_seconds = probe.timeout_seconds.map(|written| written.min(timeout));
    }
    is_single
}
