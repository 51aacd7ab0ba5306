//! How fast a wake releases what it has held.
//!
//! First nothing, until the activation scale is ready; then `target` requests a pod, so that the
//! first pod is not handed a whole burst while the others are still starting.

use std::time::Instant;

use super::GateUpdate;

#[derive(Clone, Copy)]
pub(super) enum SlowStart {
    Asleep,
    /// Woken, with no pod ready.
    Starting,
    Releasing {
        barrier_until: Option<Instant>,
        ready: u32,
        last_ready: Instant,
    },
    Awake,
}

pub(super) struct Pace {
    /// The most requests a pod may have.
    pub cap: u32,
    /// When time alone lifts the cap.
    pub until: Option<Instant>,
}

impl SlowStart {
    pub fn is_asleep(&self) -> bool {
        matches!(self, Self::Asleep)
    }

    pub fn advance(&mut self, now: Instant, ready: u32, update: &GateUpdate<'_>) -> Pace {
        let wait = update.hold.activation_wait.0;
        loop {
            *self = match *self {
                Self::Asleep if ready == 0 && update.desired == 0 => break,
                _ if ready == 0 && update.desired == 0 => Self::Asleep,
                Self::Asleep if ready == 0 => Self::Starting,
                // Pods that were found running, or came back from draining, are no wake.
                Self::Asleep => Self::Awake,
                Self::Starting if ready == 0 => break,
                Self::Starting => {
                    Self::Releasing { barrier_until: Some(now + wait), ready, last_ready: now }
                }
                Self::Releasing { barrier_until, ready: before, last_ready } => {
                    let needed = update.scaling.activation_scale.min(update.desired);
                    let barrier_until = barrier_until.filter(|end| ready < needed && now < *end);
                    let last_ready = if ready > before { now } else { last_ready };
                    *self = Self::Releasing { barrier_until, ready, last_ready };
                    if barrier_until.is_some() {
                        return Pace { cap: 0, until: barrier_until };
                    }
                    if ready < update.desired && now < last_ready + wait {
                        let cap = (update.scaling.target as u32).max(1);
                        return Pace { cap, until: Some(last_ready + wait) };
                    }
                    Self::Awake
                }
                Self::Awake => break,
            };
        }
        Pace { cap: u32::MAX, until: None }
    }
}
