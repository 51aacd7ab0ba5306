//! The host names under which the admin port answers.
//!
//! This guards against DNS rebinding: a web page makes its own name resolve to 127.0.0.1, and then
//! reads that address as its own origin. Only the `Host` header tells its requests from the user's.

use std::net::IpAddr;

use http::HeaderValue;
use http::uri::Authority;

/// Nobody on the internet can be given a name under these.
const PRIVATE_SUFFIXES: [&str; 4] = [".localhost", ".internal", ".svc", ".cluster.local"];

/// The names from `--admin-hosts`, each in the form that [`AllowedHosts::name`] returns.
pub struct AllowedHosts(pub Vec<String>);

impl AllowedHosts {
    /// The host in `authority`, in lower case and without a port or a final dot.
    pub fn name(authority: &str) -> Option<String> {
        let authority: Authority = authority.parse().ok()?;
        Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
    }

    /// A port-forward arrives at a loopback `local_ip`. A Service or an Ingress arrives at another,
    /// and may use any name unless some are listed.
    pub fn allow(&self, host: Option<&HeaderValue>, local_ip: IpAddr) -> bool {
        let is_open = self.0.is_empty() && !local_ip.to_canonical().is_loopback();
        // A request without a `Host` is allowed, because every browser sends one.
        let Some(host) = host.filter(|_| !is_open) else { return true };
        host.to_str().ok().and_then(Self::name).is_some_and(|name| {
            !name.contains('.')
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
                || self.0.contains(&name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn away_from_loopback_any_name_will_do_until_some_are_listed() {
        let allows = |listed: &[&str], host, at: &str| {
            let hosts = AllowedHosts(listed.iter().map(ToString::to_string).collect());
            hosts.allow(Some(&HeaderValue::from_static(host)), at.parse().unwrap())
        };
        assert!(allows(&[], "wakegate-admin.wakegate:9090", "10.0.0.5"));
        assert!(allows(&[], "status.example.com", "fd00::5"));
        assert!(!allows(&[], "status.example.com", "::ffff:127.0.0.1"));
        assert!(allows(&["status.example.com"], "status.example.com", "10.0.0.5"));
        assert!(allows(&["status.example.com"], "10.0.0.5:9090", "10.0.0.5"));
        assert!(!allows(&["status.example.com"], "other.example.com", "10.0.0.5"));
    }
}
