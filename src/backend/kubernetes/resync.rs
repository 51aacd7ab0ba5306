//! While a revision is awake, this task checks periodically that the watches have missed nothing,
//! and clears the marks that a scale-down has left on pods.

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;

use super::deletion_cost;
use super::observer::Observer;
use super::target::Target;
use super::writer::ScaleWriter;
use crate::cluster::{CallClass, Object, Priority, Scale, WorkloadKind};

const PERIOD: Duration = Duration::from_secs(3);

/// A watch event may simply be in flight, so a finding counts only if two resyncs in a row make it.
#[derive(Default)]
struct Debounce(Option<String>);

impl Debounce {
    fn is_repeated(&mut self, finding: Option<String>) -> bool {
        let repeated = finding.is_some() && finding == self.0;
        self.0 = if repeated { None } else { finding };
        repeated
    }
}

pub async fn run(observer: Rc<Observer>, writer: Rc<ScaleWriter>) {
    let target = observer.target();
    let (mut stuck_watch, mut leftovers) = (Debounce::default(), Debounce::default());
    loop {
        tokio::time::sleep(PERIOD).await;
        target.throttle(CallClass::Resync).await;
        let stale_marks =
            if writer.may_clear_marks() { deletion_cost::stale_marks(&observer) } else { None };
        if leftovers.is_repeated(stale_marks) {
            deletion_cost::clear(&observer).await;
        }
        let scale = match observer.scale.read(Priority::Normal).await {
            Ok(scale) => Some(scale),
            Err(error) if error.code() == Some(404) => None,
            // The watches report an outage.
            Err(_) => continue,
        };
        if stuck_watch.is_repeated(outdated_version(target, scale.as_ref())) {
            target.watch.relist();
        }
        let Some(scale) = scale else { continue };
        check_pods(&observer, &scale).await;
        if target.kind == WorkloadKind::StatefulSet {
            observer.set_create_error(read_create_error(target, &scale).await);
        }
    }
}

/// Returns the version that the watch shows, if `scale` has a later one or the workload is gone.
fn outdated_version(target: &Target, scale: Option<&Scale>) -> Option<String> {
    let mut versions = target.watch.objects().into_iter();
    let behind = versions.find(|watched| scale.is_none_or(|s| watched.meta().precedes(&s.meta)));
    Some(behind?.meta().resource_version.to_string())
}

/// While a pod is missing or not Ready, this confirms the pod watch, which relists if it is behind.
async fn check_pods(observer: &Observer, scale: &Scale) {
    let pods = observer.active_pods();
    let all_ready = pods.len() == scale.replicas as usize && pods.iter().all(|pod| pod.ready);
    if !all_ready && let Some(selector) = &scale.selector {
        observer.target().throttle(CallClass::Resync).await;
        let _the_watch_reports_failures = observer.confirm_pods(selector).await;
    }
}

/// Says why a StatefulSet cannot create its pods, if wakegate is allowed to list Events.
async fn read_create_error(target: &Target, scale: &Scale) -> Option<String> {
    if scale.running >= scale.replicas {
        return None;
    }
    let fields = format!("reason=FailedCreate,involvedObject.uid={}", scale.meta.uid);
    let list = async |client| {
        let events = kube::Api::<Event>::namespaced(client, target.namespace());
        events.list(&ListParams::default().fields(&fields)).await
    };
    let events = target.api().with_client(list).await.ok()?;
    events.items.into_iter().max_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp))?.message
}
