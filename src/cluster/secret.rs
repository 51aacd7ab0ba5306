//! Following one Secret.

use std::collections::BTreeMap;

use super::store::Listener;
use super::{Cluster, Health, Secret, Subscription};

pub struct SecretWatch {
    subscription: Result<Subscription<Secret>, String>,
    missing: String,
}

impl SecretWatch {
    /// The Secret's `tls.crt`, `tls.key` and `ca.crt`, or why it cannot be had. `None` until the
    /// first look has ended. During an outage this is the last version seen.
    pub fn get(&self) -> Option<Result<BTreeMap<String, Vec<u8>>, String>> {
        let subscription = match &self.subscription {
            Ok(subscription) => subscription,
            Err(problem) => return Some(Err(problem.clone())),
        };
        match (subscription.objects().pop(), subscription.health()) {
            (Some(secret), _) => Some(Ok(secret.data.clone())),
            (None, Health::Starting) => None,
            (None, Health::Down { why, .. }) => Some(Err(why)),
            (None, Health::Live | Health::Behind) => Some(Err(self.missing.clone())),
        }
    }
}

impl Cluster {
    /// Follows one Secret, and calls `on_change` whenever [`SecretWatch::get`] may differ.
    pub fn secret(&self, namespace: &str, name: &str, on_change: Listener) -> SecretWatch {
        SecretWatch {
            subscription: self
                .admit(namespace)
                .map(|()| self.secrets.subscribe(namespace, name, on_change)),
            missing: format!("Secret {name} does not exist in namespace {namespace}; create it"),
        }
    }
}
