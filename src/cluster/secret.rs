//! Follows one Secret.

use std::collections::BTreeMap;

use super::{Health, Secret, Subscription};

/// Holds an error instead of a subscription if the Secret's namespace may not be watched.
pub struct SecretWatch(pub(super) Result<Subscription<Secret>, String>);

impl SecretWatch {
    /// Returns the Secret's `tls.crt`, `tls.key` and `ca.crt`, or why they cannot be read. Returns
    /// `None` until the first list has ended, and the last version seen during an outage.
    pub fn get(&self) -> Option<Result<BTreeMap<String, Vec<u8>>, String>> {
        let subscription = match &self.0 {
            Ok(subscription) => subscription,
            Err(problem) => return Some(Err(problem.clone())),
        };
        match (subscription.objects().pop(), subscription.health()) {
            (Some(secret), _) => Some(Ok(secret.data.clone())),
            (None, Health::Starting) => None,
            (None, Health::Down { why, .. }) => Some(Err(why)),
            (None, Health::Live | Health::Behind) => Some(Err(format!(
                "Secret {} does not exist in namespace {}; create it",
                subscription.key(),
                subscription.namespace()
            ))),
        }
    }
}
