//! Limits how fast the queue is released after a wake.
//!
//! No request is released until the activation scale is ready. After that each pod gets `target`
//! requests, so that the first pod is not handed a whole burst while the others are still starting.

use std::time::Instant;

use super::update::GateUpdate;

#[derive(Clone, Copy)]
pub(super) enum SlowStart {
    Asleep,
    /// The revision has been woken, but no pod is ready yet.
    Starting,
    Ramping {
        barrier_until: Option<Instant>,
        ready: u32,
        last_ready: Instant,
    },
    Awake,
}

impl SlowStart {
    /// While a slow start lasts, returns the most requests that a pod may have, and the time at
    /// which that cap expires.
    pub fn advance(
        &mut self,
        now: Instant,
        ready: u32,
        update: &GateUpdate<'_>,
    ) -> Option<(u32, Instant)> {
        let wait = update.hold.activation_wait.0;
        *self = match *self {
            _ if ready == 0 && update.desired == 0 => Self::Asleep,
            Self::Asleep | Self::Starting if ready == 0 => Self::Starting,
            // Pods that were found running, or that came back from draining, were not woken.
            Self::Asleep => Self::Awake,
            Self::Starting => {
                Self::Ramping { barrier_until: Some(now + wait), ready, last_ready: now }
            }
            unchanged => unchanged,
        };
        let Self::Ramping { barrier_until, ready: before, last_ready } = self else { return None };
        if ready > *before {
            *last_ready = now;
        }
        *before = ready;
        let needed = update.scaling.activation_scale.min(update.desired);
        *barrier_until = barrier_until.filter(|end| ready < needed && now < *end);
        if let Some(end) = barrier_until {
            return Some((0, *end));
        }
        if ready < update.desired && now < *last_ready + wait {
            return Some(((update.scaling.target as u32).max(1), *last_ready + wait));
        }
        *self = Self::Awake;
        None
    }
}
