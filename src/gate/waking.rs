//! For requests that do not simply wait out a start: those that may not cause one, and those that
//! are answered some other way while it goes on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Gate, PendingPermit, Preference, Refusal, State};

/// Long enough for a call for pods to outlast a write to zero that crossed it.
const CALL_STANDS: Duration = Duration::from_secs(2);

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Failed,
    /// Asleep, starting or on the way to sleep.
    Unready,
    /// Some pod takes requests, though its permits may all be in use.
    Serving,
}

impl Gate {
    pub fn availability(&self) -> Availability {
        match &*self.lock() {
            State { serving: true, .. } => Availability::Serving,
            State { closed: Some(Refusal::FailedStart), .. } => Availability::Failed,
            _ => Availability::Unready,
        }
    }

    /// Whether a request that finds no permit here may yet get one that is idle on another replica.
    pub fn is_limit_shared(&self) -> bool {
        self.lock().limit_shared
    }

    /// Has a wake go ahead for a request that has left the queue, perhaps before anyone saw it.
    pub fn request_wake(&self, now: Instant) {
        let mut state = self.lock();
        let is_waking = !state.serving && state.closed.is_none();
        state.wake_requested_until = is_waking.then_some(now + CALL_STANDS);
        drop(state);
        self.notify_control();
    }

    /// Like [`Gate::hold`], for a request that never [arrives](Gate::arrive) as demand. It waits for
    /// a permit, but not for a pod.
    pub fn hold_passive(
        self: &Arc<Self>,
        arrived: Instant,
        preference: Option<Preference>,
    ) -> Result<PendingPermit, Refusal> {
        let mut state = self.lock();
        if !state.serving {
            return Err(state.closed.unwrap_or(Refusal::Asleep));
        }
        if state.queue.len() >= state.max_held {
            return Err(Refusal::QueueFull);
        }
        Ok(self.enqueue(&mut state, arrived, preference, true))
    }
}

impl State {
    pub(super) fn set_serving(&mut self, serving: bool) {
        if serving {
            self.wake_requested_until = None;
        } else if self.serving {
            self.queue.refuse_passive(self.closed.unwrap_or(Refusal::Asleep));
        }
        self.serving = serving;
    }
}
