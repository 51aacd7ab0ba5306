//! The flags that make `run` take its Apps from the cluster.

use std::ops::RangeInclusive;

use super::replicas;
use crate::cluster::Selector;
use crate::control::ClusterConfig;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "In a cluster")]
pub struct Args {
    /// Serve the App objects in the cluster
    #[arg(long, env = "WAKEGATE_KUBERNETES", group = "source")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    kubernetes: bool,
    /// Only those in this namespace; repeatable [default: all]
    #[arg(long, env = "WAKEGATE_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = namespace, conflicts_with_all = ["file", "command"])]
    namespace: Vec<String>,
    /// The ports that Apps with a Service are given, one each, on the address of --listen
    #[arg(long, env = "WAKEGATE_SERVICE_PORTS", value_name = "FIRST-LAST")]
    #[arg(value_parser = ports, default_value = "10000-29999")]
    service_ports: RangeInclusive<u16>,
}

fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim();
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=63).contains(&name.len()) && name.chars().all(plain);
    valid.then(|| name.into()).ok_or_else(|| "use lower-case letters, digits and `-`".into())
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let range =
        || Some(text.split_once('-')?.0.parse().ok()?..=text.split_once('-')?.1.parse().ok()?);
    (range().filter(|range| !range.is_empty() && *range.start() > 0))
        .ok_or_else(|| "write two ports, the lower first, as in 10000-29999".into())
}

impl Args {
    /// `None` without `--kubernetes`.
    pub fn config(self, own: &replicas::Args) -> Result<Option<ClusterConfig>, String> {
        let pods = match (&own.pod_namespace, &own.pod_selector) {
            _ if !self.kubernetes => return Ok(None),
            (Some(namespace), Some(text)) => {
                let remedy =
                    || format!("--pod-selector `{text}` is no selector; write KEY=VALUE,...");
                Some((namespace.clone(), Selector::parse(text).ok_or_else(remedy)?))
            }
            (None, Some(_)) => return Err("--pod-selector needs --pod-namespace; add it".into()),
            (_, None) => None,
        };
        let (namespaces, ports, pod_name) =
            (self.namespace, self.service_ports, own.pod_name.clone());
        Ok(Some(ClusterConfig { namespaces, ports, pods, pod_name }))
    }
}
