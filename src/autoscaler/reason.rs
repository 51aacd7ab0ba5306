//! A decision, in words that a person can act on.

use std::time::Duration;

use super::demand::Demand;
use super::{Bound, Decision, ScalerInput};
use crate::app::{Blocker, Metric, Removal, Span};

/// Why the scale is not yet the desired one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delay {
    /// By a blocker that passes by itself. A lasting one makes the present scale the desired one.
    Blocked,
    Rollout,
    Rival,
    Retry,
    PendingRemoval,
    Obstructed,
    Draining {
        requests: u32,
    },
}

pub(super) struct Story<'a> {
    pub input: &'a ScalerInput<'a>,
    pub decision: Decision,
    pub demand: Option<&'a Demand>,
    pub ready: u32,
    pub failed: bool,
    pub delay: Option<Delay>,
    pub blockers: &'a [Blocker],
}

pub(super) fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most two decimals, and no trailing zeros.
fn figure(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

impl Story<'_> {
    /// The cause, and the whole sentence.
    pub fn tell(&self) -> (&'static str, String) {
        let workload = self.input.workload;
        let (cause, mut text) = self.headline();
        let rivals = (!workload.rivals.is_empty())
            .then(|| format!("the scale is also written by {}", workload.rivals.join(", ")));
        let failure = workload.failure.as_ref().filter(|_| !self.failed && self.decision.scale > 0);
        let is_told =
            |obstacle: &str| workload.failure.as_ref().is_some_and(|f| f.contains(obstacle));
        let obstacle = workload.obstacle.clone().filter(|obstacle| !is_told(obstacle));
        // The first is in the headline if it is what keeps the scale.
        let lasting = Blocker::sentences(self.blockers).skip(usize::from(cause == "blocked"));
        let notes = [
            self.delay.map(|delay| self.explain(delay)),
            failure.map(|failure| format!("a pod fails to start: {failure}")),
            obstacle.filter(|_| self.ready < self.decision.scale),
            workload.problem.clone(),
            rivals,
        ];
        for note in notes.into_iter().flatten().chain(lasting) {
            text = text + "; " + &note;
        }
        (if workload.problem.is_some() { "problem" } else { cause }, text)
    }

    fn headline(&self) -> (&'static str, String) {
        let ScalerInput { scaling, workload, load, retiring, .. } = *self.input;
        let Decision { scale, bound } = self.decision;
        let progress = format!("{} of {scale} ready", self.ready);
        if self.failed {
            let late = || format!("no pod within startTimeout ({})", Span(scaling.start_timeout));
            return (
                "failed",
                format!("{progress}: {}", workload.failure.clone().unwrap_or_else(late)),
            );
        }
        let panicking = self.demand.is_some_and(Demand::is_panicking);
        let idle_time = Span(scaling.idle_time());
        let named = |setting: &'static str| (setting, setting.to_owned());
        let (cause, why) = match bound {
            Bound::Idle => {
                let (cause, why) = match workload.scale {
                    _ if retiring => ("removed", "the revision was removed from its App".into()),
                    None => ("unknown", "the scale has not been read".into()),
                    Some(0) => ("idle", "asleep until a request comes".into()),
                    Some(_) => ("idle", format!("no request for {idle_time}")),
                };
                return (cause, format!("0 pods: {why}"));
            }
            Bound::Blocked => {
                ("blocked", Blocker::sentences(self.blockers).next().unwrap_or_default())
            }
            Bound::Load if self.ready == 0 => ("load", "starting".into()),
            Bound::Load if panicking => {
                ("panic", format!("the recent peak, kept for {}", Span(scaling.window)))
            }
            Bound::Load if scaling.scale_down_delay > Duration::ZERO => {
                ("load", format!("the most needed in {}", Span(scaling.scale_down_delay)))
            }
            Bound::Load => ("load", "following the load".into()),
            Bound::NoData => ("adopted", "as found, until the load is known".into()),
            Bound::OpenRequests => {
                ("load", format!("needed for {}", count(load.open(), "open request")))
            }
            Bound::LastPod => ("load", format!("kept until idle for {idle_time}")),
            Bound::MinScale => named("minScale"),
            Bound::ActivationScale => named("activationScale"),
            Bound::InitialScale => named("initialScale"),
            Bound::MaxScale => ("maxScale", "capped by maxScale".into()),
        };
        let pods = if self.ready < scale { progress } else { count(scale, "pod") };
        let mut text = format!("{pods}: {why}");
        if load.held > 0 {
            text += &format!("; {} held", count(load.held, "request"));
        } else if let Some(averages) = self.demand.and_then(|demand| demand.averages)
            && bound != Bound::Blocked
        {
            let unit = if scaling.metric == Metric::Rps { " rps" } else { "" };
            let (load, target) = (figure(averages.stable), figure(scaling.load_per_pod()));
            text += &format!("; load {load}{unit} of target {target}");
        }
        (cause, text)
    }

    fn explain(&self, delay: Delay) -> String {
        let workload = self.input.workload;
        let why = match (delay, &workload.removal) {
            (Delay::Blocked, _) => &self.blockers.first().unwrap_or(&Blocker::Stale).to_string(),
            (Delay::Rollout, _) => "until the rollout ends",
            (Delay::Rival, _) => {
                "for now, because someone else keeps putting the scale back: remove the other \
                 autoscaler, or `replicas` from the workload's manifest"
            }
            (Delay::Retry, _) => "because writing the scale failed; trying again",
            (Delay::PendingRemoval, _) => "until the pods of the last scale-down are gone",
            (Delay::Obstructed, Removal::TopOrdinals) => "until the pods to be kept are ready",
            (Delay::Obstructed, _) => {
                "while a pod in use is not Ready, since Kubernetes would delete it first"
            }
            (Delay::Draining { requests }, _) => {
                &format!("while draining {}", count(requests, "request"))
            }
        };
        format!("staying at {} {why}", workload.scale.unwrap_or(0))
    }
}
