//! Works out the fleet from what the watches and the probes have found.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::tracked::Tracked;
use super::{Flavor, Shared, State};
use crate::app::{Blocker, Removal, WorkloadState};
use crate::cluster::{Health, Object, Owner, Selector, Workload, latest};
use crate::sync::spawn_scoped;

impl Shared {
    pub(super) fn view(self: &Rc<Self>, state: &mut State) -> WorkloadState {
        let workload = latest(&self.workload.objects());
        state.scale.follow(self, workload.as_ref());
        self.track_pods(state);

        let scale = state.scale.get().map(|scale| scale.replicas);
        if scale.unwrap_or(0) == 0 && state.pods.is_empty() {
            (state.audit, state.refusal) = (None, None);
        } else if state.audit.is_none() {
            state.audit = Some(spawn_scoped(self.clone().audit()));
        }

        let health = [self.workload.health(), self.pods.borrow().health()];
        let problem = self.problem(state, workload.as_deref(), &health);
        let stale = health != [Health::Live, Health::Live]
            || state.scale.problem.is_some()
            || state.owners.is_pending();
        let unusable = problem.is_some() && !stale;
        let blockers = workload.as_ref().map(|workload| self.blockers(state, workload, unusable));
        let known = scale.is_some() && !health.contains(&Health::Starting);
        let pending = state.owners.is_pending() || state.bypasses.is_pending();
        let looked = (known && !pending) || problem.is_some();
        let mut fleet = WorkloadState {
            scale,
            synced: looked || self.fleet.borrow().synced,
            stale: stale || state.selector.is_none(),
            unsettled: state.is_unsettled(),
            problem,
            blockers: blockers.unwrap_or_default(),
            ..WorkloadState::default()
        };
        let Some(workload) = workload else { return fleet };

        let members = || state.pods.values().filter(|pod| !pod.info.terminating);
        let owners = || members().filter_map(|pod| pod.info.meta.controller());
        let ordered = self.flavor == Flavor::StatefulSet || owners().any(is_stateful_set);
        let first_ordinal = ordered.then_some(workload.first_ordinal);
        fleet.pods = state.pods.values().map(|pod| pod.report(first_ordinal)).collect();
        fleet.removal = if ordered { Removal::TopOrdinals } else { Removal::ByCost };
        fleet.rolling = (self.flavor == Flavor::Deployment && workload.rolling)
            || owners().map(|owner| &owner.uid).collect::<BTreeSet<_>>().len() > 1;
        // A write's answer is known before the watch shows it.
        fleet.unheeded = workload.unheeded || !state.scale.is_watched();
        fleet.failure = failure(members(), &workload);
        let refusal = workload.refusal.as_ref().or(state.refusal.as_ref());
        fleet.obstacle = members().find_map(Tracked::obstacle).or_else(|| {
            let refusal = refusal.filter(|_| members().count() < scale.unwrap_or(0) as usize)?;
            Some(format!("pods cannot be created: {refusal}"))
        });
        fleet.rivals = self.rivals(state, &workload);
        fleet.annotations = workload.annotations.clone();
        fleet
    }

    fn track_pods(self: &Rc<Self>, state: &mut State) {
        let scale = state.scale.get();
        let selector = scale.and_then(|scale| scale.selector.as_ref());
        if selector != state.selector.as_ref() {
            state.selector = selector.cloned();
            if let Some(keys) = selector.map(Selector::required) {
                self.pods.borrow_mut().follow(keys);
            }
        }
        let mut before = std::mem::take(&mut state.pods);
        let (Some(scale), Some(selector)) = (scale, selector) else {
            return state.owners = super::Owners::default();
        };
        let mut pods = self.pods.borrow().objects();
        pods.retain(|pod| selector.matches(&pod.labels));
        state.owners.keep_own(self, &scale.meta, &mut pods);
        for info in pods {
            let uid = info.meta.uid.clone();
            let mut pod =
                before.remove(&uid).unwrap_or_else(|| Tracked::new(&info, &self.revision));
            pod.advance(self, info);
            state.pods.insert(uid, pod);
        }
    }

    fn problem(
        &self,
        state: &State,
        workload: Option<&Workload>,
        health: &[Health; 2],
    ) -> Option<String> {
        let down = health.iter().find_map(|health| match health {
            Health::Down { why, .. } => Some(why.clone()),
            _ => None,
        });
        if let Some(problem) = down.or_else(|| state.scale.problem.clone()) {
            return Some(problem);
        }
        if workload.is_none() && health[0] != Health::Starting {
            return Some(format!(
                "{} does not exist in namespace {}; create it, or correct the workload's name or \
                 the App's namespace",
                self.title(),
                self.namespace()
            ));
        }
        if state.scale.get().is_some() && state.selector.is_none() {
            return Some(format!(
                "the scale of {} has no usable selector, so its pods cannot be found; give its \
                 CustomResourceDefinition a labelSelectorPath that its controller fills in",
                self.title()
            ));
        }
        let mut members = state.pods.values().filter(|pod| !pod.info.terminating);
        members.find_map(|pod| pod.port.as_ref().err()).map(ToString::to_string)
    }

    /// At zero there is nothing to lower, and only a bypass is reported: its callers fail.
    fn blockers(
        self: &Rc<Self>,
        state: &mut State,
        workload: &Workload,
        unusable: bool,
    ) -> Vec<Blocker> {
        let members = state.members();
        state.has_slept |= state.scale.get().is_some_and(|scale| scale.replicas == 0);
        let running = state.scale.get().filter(|scale| scale.replicas > 0);
        let mut blockers = state.bypasses.find(self, workload, &members, running);
        blockers.extend(state.claims.check(self, workload, running, &members));
        if running.is_some() {
            blockers.extend(state.owners.doubt());
            blockers.extend(if unusable { Some(Blocker::Unusable) } else { unreachable(state) });
        }
        blockers
    }

    fn rivals(&self, state: &State, workload: &Workload) -> Vec<String> {
        let autoscalers = self.autoscalers.objects().into_iter();
        let autoscalers = autoscalers.map(|a| format!("HorizontalPodAutoscaler {}", a.meta().name));
        let owner = workload.meta().controller().and_then(|owner| {
            if owner.api_version.starts_with("serving.knative.dev/") {
                Some(format!("Knative {} {}", owner.kind, owner.name))
            } else {
                (owner.kind == "Deployment").then(|| format!("Deployment {}", owner.name))
            }
        });
        autoscalers.chain(owner).chain(state.scale.recent_writers().iter().cloned()).collect()
    }
}

/// Pods that wakegate has started itself are left out: one that never listens is a failed start,
/// which a sleep lets it try afresh.
fn unreachable(state: &State) -> Option<Blocker> {
    if state.has_slept || state.pods.values().any(Tracked::is_admitted) {
        return None;
    }
    let pod = state.pods.values().find(|pod| pod.info.ready && !pod.info.terminating)?;
    Some(if pod.is_overdue() { Blocker::Unreachable } else { Blocker::Stale })
}

/// Why starts fail. While nothing serves, a rollout that may yet bring a pod is no failure: it is
/// most likely the fix, and worth holding requests for.
fn failure<'a>(
    pods: impl Iterator<Item = &'a Tracked> + Clone,
    workload: &Workload,
) -> Option<String> {
    let owner = |pod: &'a Tracked| pod.info.meta.controller().map(|owner| &owner.uid);
    let failing: Vec<_> = pods.clone().filter_map(|pod| Some((pod, pod.failure()?))).collect();
    let (pod, cause) = failing.first()?;
    let doomed: BTreeSet<_> = failing.iter().map(|(pod, _)| owner(pod)).collect();
    let hopeful = pods.clone().any(|pod| !doomed.contains(&owner(pod)));
    if hopeful && !pods.clone().any(Tracked::is_admitted) {
        return None;
    }
    // Under `OrderedReady`, a StatefulSet updates no pod until all of them are Ready.
    let revision = pod.info.labels.get("controller-revision-hash");
    Some(match revision.zip(workload.update_revision.as_deref()) {
        Some((own, latest)) if own != latest => {
            format!("{cause}; pod {} still has an older template, so delete it", pod.info.meta.name)
        }
        _ => cause.clone(),
    })
}

fn is_stateful_set(owner: &Owner) -> bool {
    Flavor::of(&owner.api_version, &owner.kind) == Flavor::StatefulSet
}
