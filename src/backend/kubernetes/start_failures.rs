//! Counts a pod's failed starts, and names the cause.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::failed_starts::FailedStarts;
use crate::cluster::{Container, Pod, RunState};

/// The kubelet retries after 10 s, but does not count failures to create a container. A container
/// that is still stuck after this long has therefore failed twice.
const SECOND_ATTEMPT: Duration = Duration::from_secs(12);
/// A status gives times in whole seconds, and the kubelet looks for exits once a second.
const STATUS_LAG: Duration = Duration::from_secs(2);

pub(super) struct StartFailures {
    /// For each container, this many exits happened before the present start, and do not count.
    ignored_exits: Vec<u32>,
    /// Since when a container could not be created.
    stuck_since: Option<Instant>,
    failed: FailedStarts,
    /// While every container that has failed runs again: the pod's count of restarts, and when
    /// that was first seen.
    retry: Option<(u64, Instant)>,
}

impl StartFailures {
    pub fn new(pod: &Pod) -> Self {
        // The past restarts of a container that runs now may lie months back.
        let past = |c: &Container| if c.run == RunState::Running { c.restarts } else { 0 };
        // A pod that is already stuck when first seen has been trying since its start time.
        let age = stuck(pod).and_then(|_| pod.start_time?.elapsed().ok());
        let stuck_since = age.and_then(|age| Instant::now().checked_sub(age.min(SECOND_ATTEMPT)));
        let ignored_exits = pod.containers.iter().map(past).collect();
        Self { ignored_exits, stuck_since, failed: FailedStarts::default(), retry: None }
    }

    /// Records a new status, or a change in whether the pod gets requests.
    pub fn observe(&mut self, now: Instant, pod: &Pod, serving: bool) {
        if serving {
            // The containers started well, so the exit that ends them will not be a failed start either.
            self.ignored_exits =
                pod.containers.iter().map(|container| container.restarts + 1).collect();
            self.failed = FailedStarts::default();
        }
        self.stuck_since = stuck(pod).map(|_| self.stuck_since.unwrap_or(now));

        let lifetimes = self.failing(pod, 1).filter_map(|container| container.last_lifetime);
        self.failed = lifetimes.fold(self.failed, FailedStarts::with);
        let retries = self.stuck_since.is_none()
            && self.failing(pod, 2).next().is_some()
            && self.failing(pod, 2).all(|container| container.run == RunState::Running);
        let restarts = pod.containers.iter().map(|container| u64::from(container.restarts)).sum();
        let same = self.retry.filter(|(seen, _)| *seen == restarts);
        self.retry = retries.then(|| same.unwrap_or((restarts, now)));
    }

    /// Returns the time at which [`Self::failure`] or [`Self::is_outlived`] may change without a new status.
    pub fn deadline(&self) -> Option<Instant> {
        self.stuck_since.map(|since| since + SECOND_ATTEMPT).or(self.outlived_at())
    }

    /// Whether the present start has run for longer than those that failed.
    pub fn is_outlived(&self, now: Instant) -> bool {
        self.outlived_at().is_some_and(|at| now >= at)
    }

    fn outlived_at(&self) -> Option<Instant> {
        self.retry.map(|(_, since)| since + self.failed.outlived_after() + STATUS_LAG)
    }

    pub fn failure(&self, now: Instant, pod: &Pod) -> Option<String> {
        let overdue = self.deadline().is_some_and(|deadline| now >= deadline);
        stuck(pod)
            .filter(|_| overdue)
            .or_else(|| Some(format!("crash loop: {}", self.exit(pod, 2)?)))
    }

    /// Says what keeps a container from starting, even if that does not count as a failure yet.
    pub fn obstacle(&self, pod: &Pod) -> Option<String> {
        stuck(pod).or_else(|| self.exit(pod, 1))
    }

    /// Describes the last exit of a container that has failed at least `times` times.
    fn exit(&self, pod: &Pod, times: u32) -> Option<String> {
        let container = self.failing(pod, times).next()?;
        Some(format!("container {} {}", container.name, container.last_exit.as_ref()?))
    }

    fn failing<'a>(&self, pod: &'a Pod, times: u32) -> impl Iterator<Item = &'a Container> {
        pod.containers.iter().zip(&self.ignored_exits).filter_map(move |(container, ignored)| {
            let exits = container.restarts + u32::from(container.run != RunState::Running);
            (container.last_exit.is_some() && exits >= ignored + times).then_some(container)
        })
    }
}

fn stuck(pod: &Pod) -> Option<String> {
    pod.containers.iter().find_map(|container| {
        let RunState::Waiting { reason, message } = &container.run else { return None };
        let what = match reason.as_str() {
            "ErrImagePull"
            | "ImagePullBackOff"
            | "ErrImageNeverPull"
            | "InvalidImageName"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => "image pull failed",
            "CreateContainerConfigError" | "CreateContainerError" => "cannot create the container",
            _ => return None,
        };
        Some(format!("{what}: {message}"))
    })
}
