//! Recognizes a service mesh in a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVar;

/// These containers intercept every connection to their pod.
const PROXIES: [&str; 4] = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"];
/// A pod has this annotation if its connections go through Istio's proxy on the node.
const AMBIENT: &str = "ambient.istio.io/redirection";
/// This variable of Istio's sidecar lists, by path, the probes that it has replaced with HTTP ones.
const REPLACED_PROBES: &str = "ISTIO_KUBE_APP_PROBERS";

pub(super) fn is_proxy(container: &str) -> bool {
    PROXIES.contains(&container)
}

pub(super) fn is_ambient(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(AMBIENT).is_some_and(|value| value == "enabled")
}

/// Returns the paths of the HTTP probes that Istio has put in place of TCP ones.
pub(super) fn rewritten_tcp_probes<'a>(mut env: impl Iterator<Item = &'a EnvVar>) -> Vec<String> {
    let text = env
        .find(|variable| variable.name == REPLACED_PROBES)
        .and_then(|found| found.value.as_ref());
    let probes: Option<BTreeMap<String, serde_json::Value>> =
        text.and_then(|text| serde_json::from_str(text).ok());
    let connects = probes.into_iter().flatten().filter(|(_, probe)| probe["tcpSocket"].is_object());
    connects.map(|(path, _)| path).collect()
}
