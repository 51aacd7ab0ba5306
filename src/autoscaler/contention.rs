//! Backs off when someone else keeps undoing wakegate's scale writes, so that the two do not take
//! turns for ever.

use std::time::{Duration, Instant};

use super::ScalerInput;

/// The pause after the scale has been put back twice. Each further time makes it four times longer.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_BEFORE_LOWERING: Duration = Duration::from_secs(600);
const LONGEST_BEFORE_RAISING: Duration = Duration::from_secs(60);
const LONGEST_BELOW_A_FLOOR: Duration = Duration::from_secs(3);
const LONGEST_WITH_REQUESTS_HELD: Duration = Duration::from_secs(1);
/// The backoff is reset when a write has lasted this long.
const RESET_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Contention {
    /// When wakegate last wrote and whether it raised the scale, until someone undoes that.
    own: Option<(Instant, bool)>,
    /// When a write was last undone, and how many have been in a row.
    undone: Option<(Instant, u32)>,
}

impl Contention {
    pub fn wrote(&mut self, now: Instant, raised: bool) {
        self.own = Some((now, raised));
    }

    pub fn other_wrote(&mut self, now: Instant, raised: bool) {
        if let Some((written, _)) = self.own.take_if(|(_, own)| *own != raised) {
            let times = self.undone.map_or(0, |(_, times)| times);
            self.undone = (now - written < RESET_AFTER).then_some((now, times.saturating_add(1)));
        }
    }

    /// The end of the backoff before the scale may be moved to `desired`, if that is in the future.
    pub fn pause(&self, now: Instant, input: &ScalerInput<'_>, desired: u32) -> Option<Instant> {
        let ScalerInput { scaling, workload, load, .. } = *input;
        let (undone, times) = self.undone?;
        let scale = workload.scale.filter(|scale| *scale != desired)?;
        // A single undo may be a person's, so it causes no pause unless another autoscaler is
        // known.
        let repeats = times.checked_sub(if workload.other_writers.is_empty() { 2 } else { 1 })?;
        let longest = if desired < scale {
            LONGEST_BEFORE_LOWERING
        } else if load.held > 0 {
            LONGEST_WITH_REQUESTS_HELD
        } else if scale < scaling.min_scale.max(scaling.activation_scale) {
            LONGEST_BELOW_A_FLOOR
        } else {
            LONGEST_BEFORE_RAISING
        };
        Some(undone + longest.min(FIRST_PAUSE * 4_u32.pow(repeats.min(4)))).filter(|end| *end > now)
    }
}
