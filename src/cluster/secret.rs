//! Following one Secret.

use std::collections::BTreeMap;

use super::{Health, Secret, Subscription};

pub struct SecretWatch {
    subscription: Result<Subscription<Secret>, String>,
    missing: String,
}

impl SecretWatch {
    pub(super) fn new(
        namespace: &str,
        name: &str,
        subscription: Result<Subscription<Secret>, String>,
    ) -> Self {
        let missing = format!("Secret {name} does not exist in namespace {namespace}; create it");
        Self { subscription, missing }
    }

    /// The Secret's `tls.crt`, `tls.key` and `ca.crt`, or why it cannot be had. `None` until the
    /// first list has ended. During an outage this is the last version seen.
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
