//! While a revision is awake, checks now and then that the watches have missed nothing.

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::List;
use k8s_openapi::api::core::v1::Event;

use super::{Flavor, Shared};
use crate::cluster::{Limit, Object, Priority, Scale};

const PERIOD: Duration = Duration::from_secs(3);

/// Something that looks wrong, such as a disagreement between the API server and a watch.
#[derive(Default)]
struct Suspicion(Option<String>);

impl Suspicion {
    /// An event may simply be on its way, so the same thing must be seen in two audits in a row.
    fn confirms(&mut self, disagreement: Option<String>) -> bool {
        let confirmed = disagreement.is_some() && disagreement == self.0;
        self.0 = disagreement.filter(|_| !confirmed);
        confirmed
    }
}

impl Shared {
    pub(super) async fn audit(self: Rc<Self>) {
        let (mut workload, mut marks) = (Suspicion::default(), Suspicion::default());
        loop {
            tokio::time::sleep(PERIOD).await;
            self.cluster.api().turn(Limit::Audits, &self.owner()).await;
            if marks.confirms(self.leftover_marks()) {
                self.clear_marks().await;
            }
            let scale = match self.read_scale(Priority::Normal).await {
                Ok(scale) => Some(scale),
                Err(error) if error.code() == Some(404) => None,
                // The watches report an outage.
                Err(_) => continue,
            };
            if workload.confirms(self.missed_version(scale.as_ref())) {
                self.workload.doubt();
            }
            let Some(scale) = scale else { continue };
            self.check_pods(&scale).await;
            if self.flavor == Flavor::StatefulSet {
                let refusal = self.read_refusal(&scale).await;
                self.update(|state| state.refusal = refusal.map(Into::into));
            }
        }
    }

    /// The version that the watch is stuck at, if `scale` shows that there is another.
    fn missed_version(&self, scale: Option<&Scale>) -> Option<String> {
        let mut versions = self.workload.objects().into_iter();
        let behind =
            versions.find(|watched| scale.is_none_or(|s| watched.meta().precedes(&s.meta)));
        Some(behind?.meta().resource_version.to_string())
    }

    /// Has the pods listed anew if the watch has missed one. Only looks while something is amiss.
    async fn check_pods(&self, scale: &Scale) {
        let members = self.members();
        let is_whole =
            members.len() == scale.replicas as usize && members.iter().all(|pod| pod.ready);
        if let Some(selector) = scale.selector.as_ref().filter(|_| !is_whole) {
            self.cluster.api().turn(Limit::Audits, &self.owner()).await;
            let confirmation = self.pods.borrow().confirm_matching(selector);
            let _the_watch_reports_failures = confirmation.await;
        }
    }

    /// Without the right to list events, this goes unexplained.
    async fn read_refusal(&self, scale: &Scale) -> Option<String> {
        if scale.running >= scale.replicas {
            return None;
        }
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=reason=FailedCreate,involvedObject.uid={}",
            self.namespace(),
            scale.meta.uid
        );
        let events: List<Event> = self.cluster.api().get(&path).await.ok()?;
        events.items.into_iter().max_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp))?.message
    }
}
