//! Writes the scale. A lower one is written only if it is still safe at the last moment.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use crate::app::{PodId, Removal, ScaleChange};
use crate::backend::{Authority, ScaleError};
use crate::cluster::{ApiError, Confirmation, Limit, Pod, Priority};
use crate::sync::{Task, spawn_scoped};

/// Nothing tells when the controller's cache has the marks, so it gets this long after ours has.
const PAUSE: Duration = Duration::from_secs(1);
/// No further attempt begins after this long.
const DEADLINE: Duration = Duration::from_secs(6);
/// A process that was frozen must not act on what it decided before: another replica may lead by
/// now, and have put the victims back to work.
const PLAN_LIFE: Duration = Duration::from_secs(8);
/// Every status update changes the version too, so a few conflicts in a row mean nothing.
const ATTEMPTS: usize = 5;

/// A write that failed, and that is not sent again until its turn among all retries has come.
pub(super) struct Deferral {
    raising: bool,
    error: ScaleError,
    _turn: Task,
}

impl Shared {
    pub(super) async fn write(self: &Rc<Self>, change: &ScaleChange) -> Result<(), ScaleError> {
        let raising = change.to >= change.from;
        let waiting = self.with_state(|state| {
            let backoff = state.backoff.as_ref().filter(|backoff| backoff.raising == raising);
            backoff.map(|backoff| backoff.error.clone())
        });
        if let Some(error) = waiting.flatten() {
            return Err(error);
        }
        if raising {
            return self.write_if(change, async || true).await;
        }
        let result = self.lower(change).await;
        match &result {
            Err(ScaleError::Unanswered(_)) => self.fence(),
            Err(error @ ScaleError::Refused(_)) => self.back_off(false, error),
            Ok(()) | Err(ScaleError::Conflict) => {}
        }
        result
    }

    fn back_off(self: &Rc<Self>, raising: bool, error: &ScaleError) {
        let this = self.clone();
        let _turn = spawn_scoped(async move {
            let limit = if raising { Limit::RefusedRaises } else { Limit::Retries };
            this.cluster.api().turn(limit, &this.owner()).await;
            this.with_state(|state| state.backoff = None);
        });
        let backoff = Deferral { raising, error: error.clone(), _turn };
        self.with_state(|state| state.backoff = Some(Box::new(backoff)));
    }

    async fn lower(self: &Rc<Self>, change: &ScaleChange) -> Result<(), ScaleError> {
        let plans = self.with_state(|state| state.plans.get_or_insert_default().subscribe());
        let mut plans = plans.ok_or(ScaleError::Conflict)?;
        let before = self.fleet.borrow().clone();
        let is_steered = before.removal == Removal::ByCost && change.to > 0;
        let victims: BTreeSet<_> = change.victims.iter().cloned().collect();
        let called_off = self.called_off(plans.clone(), change.to);
        let prepared = async {
            if is_steered && !victims.is_empty() {
                self.mark(&victims).await?;
                sleep(PAUSE).await;
            }
            try_join_all(self.confirmations()).await.map_err(|error| {
                ScaleError::Refused(format!("cannot confirm that a lower scale is safe: {error}"))
            })?;
            // What the watches have just shown must also have gone into a plan.
            plans.mark_unchanged();
            (self.on_change)();
            plans.changed().await.map_err(|_| ScaleError::Conflict)
        };
        tokio::select! {
            biased;
            () = called_off => return Err(ScaleError::Conflict),
            prepared = prepared => prepared?,
        }

        // A pod that has lost its readiness since would go first, whatever it is doing.
        let was_confirmed =
            |id: &PodId| before.members().find(|pod| pod.id == *id).map(|pod| pod.confirmed);
        let takes_the_victims = || {
            let now = self.fleet.borrow();
            let mut kept = now.members().filter(|pod| !victims.contains(&pod.id));
            (before.rolling || !now.rolling)
                && kept.all(|pod| was_confirmed(&pod.id).is_some_and(|was| pod.confirmed || !was))
                && (victims.is_empty() || self.shows_marks(&victims))
        };
        let planned = Instant::now();
        let is_allowed = || planned.elapsed() < PLAN_LIFE && self.may_lower_to(change.to);
        let still_right = async || {
            // The write is conditional on one version of the workload. Blockers such as the policy
            // for claims come from the watch, which must therefore have shown that version.
            while is_allowed() && self.with_state(|state| state.scale.is_watched()) == Some(false) {
                sleep(Duration::from_millis(10)).await;
            }
            is_allowed() && (!is_steered || takes_the_victims())
        };
        self.write_if(change, still_right).await
    }

    /// Ends when a plan no longer allows `scale`, or when plans have stopped coming.
    async fn called_off(&self, mut plans: watch::Receiver<()>, scale: u32) {
        loop {
            let since = Instant::now();
            let planned = matches!(timeout(PLAN_LIFE, plans.changed()).await, Ok(Ok(())));
            if !planned || since.elapsed() >= PLAN_LIFE || !self.may_lower_to(scale) {
                return;
            }
        }
    }

    /// The plan's authority lags behind the watches by one step, so the fleet is checked as well.
    fn may_lower_to(&self, scale: u32) -> bool {
        let (authority, fleet) = (self.with_state(|state| state.authority), self.fleet.borrow());
        matches!(authority, Some(Authority::DownTo(lowest)) if lowest <= scale)
            && !fleet.stale
            && fleet.blockers.is_empty()
    }

    /// One for each watch that a scale-down relies on, but the workload's own.
    fn confirmations(&self) -> Vec<Confirmation> {
        let app = self.cluster.confirm_app(self.namespace(), &self.app);
        let others = self.with_state(|state| {
            let pods = state.selector.as_ref().map(|s| self.pods.borrow().confirm_matching(s));
            let claims = state.claims.confirmation();
            state.bypasses.confirmations().chain(pods).chain(claims).collect::<Vec<_>>()
        });
        others.into_iter().flatten().chain(app).collect()
    }

    /// Writes with the version already known, so that a wake is one round trip.
    async fn write_if(
        self: &Rc<Self>,
        change: &ScaleChange,
        still_right: impl AsyncFn() -> bool,
    ) -> Result<(), ScaleError> {
        let failed = |error: &ApiError| format!("cannot scale {}: {error}", self.title());
        let refused = |error: ApiError| {
            let refusal = ScaleError::Refused(failed(&error));
            // A server that is merely busy must not make a wake wait for a turn.
            if change.to >= change.from && error.is_refusal() {
                self.back_off(true, &refusal);
            }
            refusal
        };
        let began = Instant::now();
        for _ in 0..ATTEMPTS {
            if began.elapsed() > DEADLINE || !still_right().await {
                break;
            }
            let known = self.with_state(|state| state.scale.get().cloned()).flatten();
            let known = known.filter(|known| known.replicas == change.from);
            let (Some(known), Some(collection)) = (known, self.workload.collection()) else {
                break;
            };
            let meta = known.meta;
            let patch = json!({
                "metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version},
                "spec": {"replicas": change.to},
            });
            match self.cluster.api().patch_scale(&collection, &meta.name, &patch).await {
                Ok(scale) => {
                    self.update(|state| state.scale.learn(scale));
                    return Ok(());
                }
                Err(error) if error.leaves_doubt() => {
                    return Err(ScaleError::Unanswered(failed(&error)));
                }
                Err(error) if error.code() == Some(409) => {
                    if self.read_scale(Priority::Urgent).await.map_err(refused)?.meta.uid
                        != meta.uid
                    {
                        break;
                    }
                }
                Err(error) => return Err(refused(error)),
            }
        }
        Err(ScaleError::Conflict)
    }

    /// The pods that count towards the scale.
    pub(super) fn members(&self) -> Vec<Rc<Pod>> {
        self.with_state(|state| state.members()).unwrap_or_default()
    }
}
