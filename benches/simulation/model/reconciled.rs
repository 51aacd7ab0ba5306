//! wakegate's rules: the reconciler that the product runs, on a replica that is alone.

use std::time::Instant;

use wakegate::app::Hold;
use wakegate::revision::{Inputs, Reconciler, WriteResult};
use wakegate::shares::{Key, Replica};

use super::{Revision, Rules, Step};

pub struct Reconciled {
    reconciler: Reconciler,
    replica: Replica,
}

impl Rules for Reconciled {
    fn new(now: Instant) -> Self {
        Self { reconciler: Reconciler::default(), replica: Replica::alone(now) }
    }

    fn step(
        &mut self,
        now: Instant,
        revision: &Revision<'_>,
        last_write: Option<WriteResult>,
    ) -> Step {
        let Revision { gate, scaling, workload } = *revision;
        let (key, hold) = (Key("simulated".into()), Hold::default());
        let traffic = self.reconciler.read_gate(now, gate);
        let inputs =
            Inputs { last_write, ..Inputs::new(scaling, &hold, workload.clone().into(), traffic) };
        let outputs = self.reconciler.reconcile(now, inputs, &mut self.replica, &key);
        let next = outputs.apply(now, gate, &mut self.replica, &key).next;
        let (desired, load) = (outputs.status.desired, outputs.traffic.load);
        Step { load, desired, write: outputs.write, events: outputs.events, next }
    }
}
