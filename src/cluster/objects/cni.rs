//! Reads a pod's address from its network plugin's annotation, which appears before the status has
//! one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;

/// The value looks like `10.0.0.5/32`, and is empty once the address has been released.
const CALICO: &str = "cni.projectcalico.org/podIP";
/// The value is a list of attachments, of which one is the cluster's network.
const MULTUS: &str = "k8s.v1.cni.cncf.io/network-status";
/// The value has the attachments by name, and the cluster's network is `default`.
const OVN: &str = "k8s.ovn.org/pod-networks";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    default: bool,
    #[serde(alias = "ip_addresses")]
    ips: Vec<String>,
}

#[derive(Deserialize)]
struct Networks {
    default: Attachment,
}

pub(super) fn annotated_ip(annotations: &BTreeMap<String, String>) -> Option<IpAddr> {
    let multus = || {
        let all: Vec<Attachment> = serde_json::from_str(annotations.get(MULTUS)?).ok()?;
        all.into_iter().find(|attachment| attachment.default)
    };
    let ovn = || Some(serde_json::from_str::<Networks>(annotations.get(OVN)?).ok()?.default);
    let text = match annotations.get(CALICO) {
        Some(text) => text.clone(),
        None => multus().or_else(ovn)?.ips.into_iter().next()?,
    };
    let ip = text.split('/').next()?.parse::<IpAddr>().ok()?.to_canonical();
    could_be_a_pod(ip).then_some(ip)
}

/// Whoever can write a pod can write these annotations, and must not reach wakegate's own ports or
/// the node's metadata service that way.
fn could_be_a_pod(ip: IpAddr) -> bool {
    let is_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(annotations: &[(&str, &str)]) -> Option<String> {
        let annotations =
            annotations.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        annotated_ip(&annotations.collect()).map(|ip| ip.to_string())
    }

    const ATTACHMENTS: &str = r#"[
        {"name": "shop/storage", "interface": "net1", "ips": ["192.168.9.4"], "dns": {}},
        {"name": "pods", "interface": "eth0", "ips": ["10.1.0.6", "fd01::6"], "default": true}]"#;

    #[test]
    fn each_plugin_gives_the_address_on_the_clusters_network() {
        assert_eq!(read(&[(CALICO, "10.1.0.5/32")]).unwrap(), "10.1.0.5");
        assert_eq!(read(&[(CALICO, "fd01::5/128")]).unwrap(), "fd01::5");
        assert_eq!(read(&[(MULTUS, ATTACHMENTS)]).unwrap(), "10.1.0.6");
        let networks = r#"{"shop/blue": {"ip_addresses": ["192.168.9.4/24"]}, "default": {
            "ip_addresses": ["10.1.0.7/23"], "ip_address": "10.1.0.7/23", "gateway_ips": ["10.1.0.1"]}}"#;
        assert_eq!(read(&[(OVN, networks)]).unwrap(), "10.1.0.7");
    }

    #[test]
    fn an_address_that_was_given_back_or_is_on_another_network_is_none() {
        assert_eq!(read(&[(CALICO, ""), (MULTUS, ATTACHMENTS)]), None);
        assert_eq!(read(&[(MULTUS, &ATTACHMENTS.replace("true", "false"))]), None);
        assert_eq!(read(&[(MULTUS, "[{"), (OVN, "{}")]), None);
    }

    #[test]
    fn an_address_that_no_pod_can_have_is_none() {
        for ip in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.9", "fe80::1"] {
            assert_eq!(read(&[(CALICO, ip)]), None, "{ip}");
        }
    }
}
