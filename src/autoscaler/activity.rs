//! The clocks of a revision that is awake: how long it has been starting, and how long idle.

use std::time::{Duration, Instant};

use super::ScalerInput;

/// The shortest time between two looks at whether the open requests have ended.
const MIN_RECHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Activity {
    /// The last moment at which something was held, in flight, starting or wanted.
    busy: Instant,
    /// Since when no pod has been ready.
    unready: Option<Instant>,
    /// Starting, or wanted.
    is_needed: bool,
    pub timed_out: bool,
    pub idle: bool,
}

impl Activity {
    pub fn new(now: Instant) -> Self {
        Self { busy: now, unready: None, is_needed: false, timed_out: false, idle: false }
    }

    /// Gives the moment at which time alone changes something. `initial` is whether the initial
    /// scale is still to be reached.
    pub fn advance(
        &mut self,
        now: Instant,
        input: &ScalerInput<'_>,
        has_pod: bool,
        initial: bool,
    ) -> Option<Instant> {
        let ScalerInput { scaling, load, .. } = *input;
        let open = load.active() > 0;
        if has_pod {
            self.unready = None;
        } else if open || load.wanted || !self.idle {
            // Pods that go because the revision is idle are no start.
            self.unready.get_or_insert(now);
        }
        let start_ends = self.unready.map(|since| since + scaling.start_timeout);
        self.timed_out = start_ends.is_some_and(|end| now >= end);

        let starting = initial || (start_ends.is_some() && !self.timed_out);
        let is_needed = starting || load.wanted;
        if std::mem::replace(&mut self.is_needed, is_needed) || is_needed || open {
            self.busy = now;
        }
        // Requests that are turned away must not keep a lost start from ending, and so from being
        // tried afresh.
        if !self.timed_out {
            self.busy = self.busy.max(now.checked_sub(load.idle_for).unwrap_or(self.busy));
        }
        let sleeps = self.busy + scaling.idle_time();
        self.idle = !is_needed && !open && now >= sleeps;

        // Nothing announces the end of a request, so look again when it could first matter.
        let sleeps = if open { sleeps.max(now + MIN_RECHECK_INTERVAL) } else { sleeps };
        let sleeps = (!is_needed && scaling.min_scale == 0).then_some(sleeps);
        [start_ends, sleeps].into_iter().flatten().filter(|at| *at > now).min()
    }
}

/// The initial scale, which is reached once for each pod template.
#[derive(Debug, Default)]
pub(super) struct InitialScaleState {
    template: Option<u64>,
    /// When to give up, while it has not been reached.
    pub until: Option<Instant>,
}

impl InitialScaleState {
    /// The template for which it has been reached, or given up.
    pub fn done(&self) -> Option<u64> {
        self.template.filter(|_| self.until.is_none())
    }

    /// Whether the template is one that has not been seen before.
    pub fn advance(&mut self, now: Instant, input: &ScalerInput<'_>, ready: u32) -> bool {
        let ScalerInput { scaling, workload, template, .. } = *input;
        let is_new = workload.scale.is_some() && self.template.replace(template) != Some(template);
        if is_new {
            self.until = Some(now + scaling.start_timeout);
        }
        let reached = scaling.initial_scale == 0
            || (ready >= scaling.initial_scale.min(scaling.max_scale) && !workload.rolling);
        self.until.take_if(|until| reached || input.retiring || now >= *until);
        is_new
    }
}
