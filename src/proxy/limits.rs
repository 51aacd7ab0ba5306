//! The limits on connections and memory that all Apps and all traffic threads share.

use std::sync::Arc;

use super::app_connections::AppConnections;
use super::budget::Budget;
use super::config::Config;
use super::connection_weight::ExtraWeight;
use crate::upstream::Descriptors;

/// An idle HTTP/1 connection takes about 16 KiB, so this many take 1.6 GB.
const DEFAULT_MAX_CONNECTIONS: usize = 100_000;

pub struct Limits {
    pub max_connections: usize,
    pub extra_weight: Arc<ExtraWeight>,
    pub descriptors: Arc<Descriptors>,
    pub app_connections: Arc<AppConnections>,
    pub held_requests: Arc<Budget>,
    pub memory: Arc<Budget>,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let descriptors = Descriptors::new(config.threads.get());
        let max_connections = connection_limit(config.max_connections, descriptors.limit);
        let asked = config.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        Self {
            max_connections,
            extra_weight: ExtraWeight::new(max_connections, asked),
            descriptors,
            app_connections: AppConnections::new(max_connections - max_connections / 16),
            // Sleeping Apps must leave connections for those that are awake.
            held_requests: Budget::new((max_connections - max_connections / 8) as u64),
            memory: Budget::new(config.hold_memory),
        }
    }

    /// From this many connections on, idle ones are closed, so that no App has to be refused.
    pub fn shed_threshold(&self) -> usize {
        self.max_connections - self.max_connections / 8
    }
}

/// A third of the descriptors is kept for connections to pods, whatever is asked for.
fn connection_limit(asked: Option<usize>, descriptors: u64) -> usize {
    let room = usize::try_from(descriptors / 3 * 2).unwrap_or(usize::MAX).max(1);
    if asked.is_some_and(|asked| asked > room) {
        tracing::warn!(
            "taking at most {room} connections: --max-connections needs a limit on open files \
             above {descriptors}"
        );
    }
    asked.unwrap_or(DEFAULT_MAX_CONNECTIONS).clamp(1, room)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_never_get_the_descriptors_that_pods_need() {
        let limits = |asked| [3000, u64::MAX].map(|files| connection_limit(asked, files));
        assert_eq!(limits(None), [2000, DEFAULT_MAX_CONNECTIONS]);
        assert_eq!(limits(Some(200_000)), [2000, 200_000]);
        assert_eq!(limits(Some(16)), [16, 16]);
    }
}
