//! Moving the scale to the desired one: up at once, and down as pods turn empty.

use std::time::Instant;

use super::departure::Departure;
use super::drain::Drain;
use super::reason::Delay;
use super::rivals::Rivalry;
use super::writes::{Move, Sighting, Writes};
use super::{Event, Facts, Written};
use crate::app::{Blocker, Fleet, PodId, Removal, ScaleChange};

#[derive(Debug, Default)]
pub(super) struct Steering {
    pub writes: Writes,
    /// `None` until the scale first has to move.
    rivalry: Option<Box<Rivalry>>,
    drain: Drain,
    /// What the pending write will set off, and how many requests it will cut.
    proposed: Option<(Box<Departure>, u32)>,
    departure: Option<Box<Departure>>,
    /// Since when a lower scale has been waiting for a rollout, or for earlier victims to go.
    waiting: Option<Instant>,
    pub events: Vec<Event>,
}

#[derive(Default)]
pub(super) struct Course {
    pub write: Option<ScaleChange>,
    pub delay: Option<Delay>,
    pub next: Option<Instant>,
}

impl Course {
    fn delayed(delay: Delay, next: Option<Instant>) -> Self {
        Self { write: None, delay: Some(delay), next }
    }
}

impl Steering {
    /// Takes in the fleet. Gives the scale if it is to be adopted: it is the first one seen, or
    /// someone else has raised it.
    pub fn observe(&mut self, now: Instant, fleet: &Fleet) -> Option<u32> {
        self.departure.take_if(|departure| departure.advance(now, fleet, &mut self.events));
        match self.writes.observe(fleet.scale)? {
            Sighting::First(scale) => Some(scale),
            Sighting::Own(write) => {
                self.landed(now, write);
                None
            }
            Sighting::Foreign(write) => {
                self.events.push(Event::RivalWrite { from: write.from, to: write.to });
                self.rivalry.get_or_insert_default().rival_wrote(now, write.raises());
                write.raises().then_some(write.to)
            }
        }
    }

    pub fn steer(
        &mut self,
        now: Instant,
        facts: &Facts<'_>,
        desired: u32,
        blockers: &[Blocker],
    ) -> Course {
        let mut course = self.course(now, facts, desired, blockers);
        if let Some(ScaleChange { from, to, .. }) = course.write {
            self.writes.pending = Some(Move { from, to });
        }
        let settled = self.departure.as_ref().and_then(|departure| departure.next);
        course.next = course.next.into_iter().chain(settled).min();
        course
    }

    fn course(
        &mut self,
        now: Instant,
        facts: &Facts<'_>,
        desired: u32,
        blockers: &[Blocker],
    ) -> Course {
        if self.is_writing() {
            return Course::default();
        }
        // Every pod returns, unless the drain is taken up again below.
        let (drain, waiting) = (std::mem::take(&mut self.drain), self.waiting.take());
        let Some(from) = facts.fleet.scale.filter(|scale| *scale != desired) else {
            return Course::default();
        };
        if from == 0 && facts.fleet.on_hold {
            return Course::default();
        }
        if let Some(end) = self.rivalry.get_or_insert_default().pause(now, facts, desired) {
            return Course::delayed(Delay::Rival, Some(end));
        }
        let retry = self.writes.retry(now, desired > from);
        if desired > from {
            let write = Some(ScaleChange { from, to: desired, victims: Vec::new() });
            let raise = Course { write, ..Course::default() };
            return if retry.is_some() { Course::delayed(Delay::Retry, retry) } else { raise };
        }
        if !blockers.is_empty() {
            self.waiting = waiting;
            return Course::delayed(Delay::Blocked, None);
        }
        // In either case, the fleet does not show which pods a write would take.
        let wait = (facts.fleet.rolling.then_some(Delay::Rollout))
            .or(self.departure.as_ref().map(|_| Delay::Departure))
            .filter(|_| desired > 0);
        self.drain = drain;
        if let Some(delay) = wait {
            let end = *self.waiting.insert(waiting.unwrap_or(now)) + facts.scaling.drain_timeout;
            if now < end {
                self.drain.pods.retain(|_, _| delay != Delay::Rollout);
                return Course::delayed(delay, Some(end));
            }
            // Victims that are still there stay the first choice, so that no others are closed.
            for pod in self.departure.iter().flat_map(|departure| &departure.out) {
                self.drain.pods.entry(pod.clone()).or_insert(now);
            }
        }
        let progress = self.drain.advance(now, facts, from, desired);
        if retry.is_some() {
            return Course::delayed(Delay::Retry, retry);
        }
        if progress.scale == from {
            let requests = progress.awaited;
            let draining = (requests > 0).then_some(Delay::Draining { requests });
            let delay = progress.obstructed.then_some(Delay::Obstructed).or(draining);
            return Course { write: None, delay, next: progress.next };
        }
        let departure = Departure::new(facts.fleet, progress.scale, progress.at_risk);
        self.proposed = Some((Box::new(departure), progress.cut));
        let write = ScaleChange { from, to: progress.scale, victims: progress.victims };
        Course { write: Some(write), ..Course::default() }
    }

    /// Whether the write has put the revision to sleep.
    pub fn written(&mut self, now: Instant, written: Written) -> bool {
        let Some(write) = self.writes.end(now, written) else { return false };
        let proposed = self.proposed.take();
        if matches!(written, Written::Conflict | Written::Refused) {
            return false;
        }
        if let Some((mut departure, requests)) = proposed {
            if written == Written::Unanswered {
                departure.doubt(now);
            } else if requests > 0 {
                self.events.push(Event::DrainTimedOut { requests });
            }
            (self.departure, self.waiting) = (Some(departure), None);
        }
        if written == Written::Done {
            self.landed(now, write);
        }
        written == Written::Done && write.to == 0
    }

    fn landed(&mut self, now: Instant, write: Move) {
        self.rivalry.get_or_insert_default().wrote(now, write.raises());

        self.events.extend((write.to == 0).then_some(Event::Slept));
    }

    pub fn is_writing(&self) -> bool {
        self.writes.pending.is_some()
    }

    /// Whether a write may be removing this pod, so that it cannot be called back.
    pub fn is_leaving(&self, pod: &PodId) -> bool {
        let proposed = self.proposed.iter().map(|(departure, _)| departure);
        proposed.chain(&self.departure).any(|departure| departure.out.contains(pod))
    }

    pub fn is_draining(&self, pod: &PodId) -> bool {
        self.drain.pods.contains_key(pod)
    }

    /// The pods that get nothing new.
    pub fn closed(&self, fleet: &Fleet) -> Vec<PodId> {
        let by_ordinal = fleet.removal == Removal::TopOrdinals && fleet.scale.is_some();
        let closed = fleet.members().filter(|pod| {
            let above_the_scale = by_ordinal && pod.ordinal >= fleet.scale;
            above_the_scale || self.is_draining(&pod.id) || self.is_leaving(&pod.id)
        });
        closed.map(|pod| pod.id.clone()).collect()
    }
}
