//! One revision's scaling on one replica, as the leader or not.

use std::time::Instant;

use crate::app::Sample;
use crate::autoscaler::{Follower, Plan, Scaler, ScalerInput, WriteOutcome};
use crate::shares::{Key, Replica, ScaleDecision};

#[derive(Debug)]
pub enum Role {
    /// This replica leads in the given term. Each term starts from the scale that it finds.
    Leads(u64, Box<Scaler>),
    Follows(Box<Follower>),
}

impl Default for Role {
    fn default() -> Self {
        Self::Follows(Box::default())
    }
}

impl Role {
    /// Takes up the role that `replica` has now. Returns whether that is a change, after which the
    /// outcome of an earlier write must be ignored.
    pub fn assume(&mut self, replica: &Replica) -> bool {
        *self = match (&*self, replica.leader_epoch()) {
            (Self::Leads(own, _), Some(term)) if *own == term => return false,
            (Self::Follows(_), None) => return false,
            (_, Some(term)) => Self::Leads(term, Box::default()),
            (_, None) => Self::default(),
        };
        true
    }

    /// Makes a plan. `own` and `sample` cover only this replica, and a leader adds the other
    /// replicas' traffic to them.
    pub fn step(
        &mut self,
        now: Instant,
        (replica, key): (&mut Replica, &Key),
        own: &ScalerInput<'_>,
        sample: Option<Sample>,
    ) -> Plan {
        let scaler = match self {
            Self::Leads(_, scaler) => scaler,
            Self::Follows(follower) => return follower.step(now, own),
        };
        let all = replica.group_load(now, key, own.load, sample);
        if let Some(sample) = all.sample {
            scaler.record(now, own.scaling, sample);
        }
        if all.waking {
            scaler.expect_wake();
        }
        let all_heard = all.all_heard;
        let input =
            ScalerInput { load: &all.load, all_heard, unconfirmed: &all.unconfirmed, ..*own };
        let plan = scaler.step(now, &input);
        replica.note_departures(key, &own.workload.pods);
        replica.publish_decision(now, key, ScaleDecision::of(&plan));
        plan
    }

    pub fn written(&mut self, now: Instant, written: WriteOutcome) {
        match self {
            Self::Leads(_, scaler) => scaler.written(now, written),
            Self::Follows(follower) => follower.written(now, written),
        }
    }

    pub fn is_waking(&self) -> bool {
        matches!(self, Self::Follows(follower) if follower.is_waking())
    }
}
