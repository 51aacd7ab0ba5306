//! Lists wakegate's own pods. A watch would not do, because a leader must know that its list is
//! newer than its Lease.

use std::net::IpAddr;
use std::sync::Arc;

use kube::api::ListParams;
use kube::core::Request;

use super::client::Page;
use super::objects::{Container, Object, Pod, Role, RunState};
use super::{Api, ApiError, Priority, requests, resource};

/// The container that is wakegate, in a pod that has several.
const CONTAINER: &str = "wakegate";

/// A pod in which wakegate is running, whether or not it is terminating.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Arc<str>,
    pub ip: IpAddr,
    /// Whether a Service would send it new connections.
    pub ready: bool,
}

impl Member {
    fn of(pod: &Pod) -> Option<Self> {
        let main = || pod.containers.iter().filter(|container| container.role == Role::Main);
        let runs = |container: &Container| container.run == RunState::Running;
        let own = main().find(|container| container.name == CONTAINER);
        let ip = pod.ip.filter(|_| own.map_or_else(|| main().any(runs), runs))?;
        Some(Self { name: pod.meta.name.clone(), ip, ready: pod.ready && !pod.terminating })
    }
}

pub struct Members {
    api: Api,
    pods: Request,
    params: ListParams,
}

impl Members {
    pub fn new(namespace: &str, selector: &str) -> Self {
        let mut params = ListParams::default().labels(selector);
        params.field_selector = Pod::FIELDS.map(Into::into);
        let pods = requests(&resource("v1", "Pod"), Some(namespace));
        Self { api: Api::default(), pods, params }
    }

    pub async fn list(&self) -> Result<Vec<Member>, ApiError> {
        let list: Page<Pod> = self.api.call(Priority::Normal, self.pods.list(&self.params)).await?;
        Ok(list.items.iter().flatten().filter_map(Member::of).collect())
    }
}
