//! Makes Kubernetes remove the drained pods (the victims), by marking them with the lowest deletion
//! cost.
//!
//! A mark is stored only on its pod, so any leader can clear it. Each patch is conditional on the
//! pod's version, so a replica that was frozen cannot undo the work of the next leader.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::observer::Observer;
use crate::app::PodId;
use crate::cluster::{DELETION_COST, EARLIER_COST, Pod};
use crate::revision::ScaleError;

/// The lowest cost that Kubernetes documents.
const VICTIM_COST: i32 = -2_147_483_647;
/// Its value is new each time, so that marking a marked pod again changes the pod's version.
const MARKED_AT: &str = "wakegate.dev/marked-at";
const DEADLINE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 8;

fn is_marked(pod: &Pod) -> bool {
    pod.earlier_cost.is_some()
}

fn has_lowest_cost(pod: &Pod) -> bool {
    pod.cost
        .as_ref()
        .and_then(|cost| cost.parse().ok())
        .is_some_and(|cost: i32| cost <= VICTIM_COST)
}

fn is_among(victims: &BTreeSet<PodId>, pod: &Pod) -> bool {
    victims.contains(&PodId(pod.meta.uid.clone()))
}

/// Whether the watch shows the lowest cost on `victims`, and on no other pod.
pub fn only_victims_marked(observer: &Observer, victims: &BTreeSet<PodId>) -> bool {
    observer.active_pods().iter().all(|pod| has_lowest_cost(pod) == is_among(victims, pod))
}

/// Marks `victims` and no other pods, and waits until the watch shows that.
pub async fn mark(observer: &Observer, victims: &BTreeSet<PodId>) -> Result<(), ScaleError> {
    let mut pods = observer.active_pods();
    let own_cost_is_lowest = |pod: &&Rc<Pod>| !is_marked(pod) && has_lowest_cost(pod);
    if let Some(pod) = pods.iter().filter(own_cost_is_lowest).find(|pod| !is_among(victims, pod)) {
        return Err(ScaleError::Refused(format!(
            "pod {} could go in place of a drained one; raise its {DELETION_COST}",
            pod.meta.name
        )));
    }
    pods.retain(|pod| is_among(victims, pod) || is_marked(pod));
    let marking = async {
        let patch = async |pod: &Rc<Pod>| set_mark(observer, pod, is_among(victims, pod)).await;
        stream::iter(&pods).map(Ok).try_for_each_concurrent(AT_ONCE, patch).await?;
        while observer.active_pods().iter().any(|pod| is_among(victims, pod) != is_marked(pod)) {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    timeout(DEADLINE, marking).await.unwrap_or_else(|_| Err(cannot_mark("the cluster is too slow")))
}

async fn set_mark(observer: &Observer, pod: &Pod, marked: bool) -> Result<(), ScaleError> {
    let own_cost = pod.earlier_cost.as_deref().or(pod.cost.as_deref()).unwrap_or_default();
    let annotations = if marked {
        let now = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        json!({DELETION_COST: VICTIM_COST.to_string(), EARLIER_COST: own_cost, MARKED_AT: now})
    } else {
        let own_cost = Some(own_cost).filter(|cost| !cost.is_empty());
        json!({DELETION_COST: own_cost, EARLIER_COST: null, MARKED_AT: null})
    };
    let patch = json!({"metadata": {
        "uid": pod.meta.uid,
        "resourceVersion": pod.meta.resource_version,
        "annotations": annotations,
    }});
    match observer.target().api().patch(&observer.pod_requests(), &pod.meta.name, &patch).await {
        Ok(()) => Ok(()),
        Err(error) if error.code() == Some(404) => Ok(()),
        Err(error) if error.code() == Some(409) => Err(ScaleError::Conflict),
        Err(error) => Err(cannot_mark(error)),
    }
}

/// Returns the versions of the marked pods, if there are any and the last scale-down is over.
pub fn stale_marks(observer: &Observer) -> Option<String> {
    let (state, pods) = (observer.workload_state(), observer.active_pods());
    // A controller that has yet to remove its surplus pods still needs the marks.
    if state.write_in_doubt || Some(pods.len() as u32) > state.scale {
        return None;
    }
    let marked = pods.iter().filter(|pod| is_marked(pod));
    marked.map(|pod| pod.meta.resource_version.to_string()).reduce(|all, next| all + " " + &next)
}

/// Restores the earlier cost of every marked pod. After a failure, the next resync tries again.
pub async fn clear(observer: &Observer) {
    for pod in observer.active_pods().iter().filter(|pod| is_marked(pod)) {
        if let Err(error) = set_mark(observer, pod, false).await {
            return tracing::debug!("cannot clear the marks of {}: {error}", observer.target());
        }
    }
}

fn cannot_mark(cause: impl std::fmt::Display) -> ScaleError {
    ScaleError::Refused(format!("cannot mark pods for removal: {cause}"))
}
