//! The newest known scale, which comes from the watch, from reads and from the answers to writes.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Flavor, Shared};
use crate::cluster::{ApiError, Limit, Object, Priority, Scale, Workload};
use crate::sync::{Task, spawn_scoped};

/// How long someone who changed the scale is named as a rival.
const WRITER_MEMORY: Duration = Duration::from_secs(600);
const READ_RETRY: Duration = Duration::from_secs(2);

/// Where a scale was found.
enum Found {
    Watch(Rc<Workload>),
    Answer(Box<Scale>),
}

impl Found {
    fn scale(&self) -> &Scale {
        match self {
            Self::Watch(workload) => &workload.scale,
            Self::Answer(scale) => scale,
        }
    }
}

#[derive(Default)]
pub(super) struct KnownScale {
    found: Option<Found>,
    /// The workload as the watch last showed it.
    watched: Option<Rc<Workload>>,
    reader: Option<Task>,
    /// The workload has changed since the reader's request went out.
    outdated: bool,
    /// Why a custom kind's scale cannot be read.
    pub problem: Option<String>,
    writers: Option<Box<(Vec<String>, Instant)>>,
}

impl KnownScale {
    pub fn get(&self) -> Option<&Scale> {
        self.found.as_ref().map(Found::scale)
    }

    /// The hash of the workload's pod template, or 0 while there is no workload.
    pub fn template(&self) -> u64 {
        self.watched.as_ref().map_or(0, |workload| workload.template)
    }

    /// Whether the watch has shown the version that this scale belongs to.
    pub fn is_watched(&self) -> bool {
        let both = self.watched.as_ref().zip(self.get());
        !both.is_some_and(|(workload, scale)| workload.meta().precedes(&scale.meta))
    }

    /// The field managers that changed the scale lately.
    pub fn recent_writers(&self) -> &[String] {
        match self.writers.as_deref() {
            Some((names, when)) if when.elapsed() < WRITER_MEMORY => names,
            _ => &[],
        }
    }

    /// Takes in the workload as the watch shows it now.
    pub fn follow(&mut self, shared: &Rc<Shared>, workload: Option<&Rc<Workload>>) {
        let Some(workload) = workload else { return *self = Self::default() };
        let earlier = self.watched.replace(workload.clone());
        if earlier.is_some_and(|earlier| Rc::ptr_eq(&earlier, workload)) {
            return;
        }
        if shared.flavor != Flavor::Custom {
            self.consider(Found::Watch(workload.clone()));
        } else if self.get().is_none_or(|scale| {
            let meta = workload.meta();
            meta.resource_version != scale.meta.resource_version && !meta.precedes(&scale.meta)
        }) {
            self.outdated = true;
            self.reader.get_or_insert_with(|| spawn_scoped(shared.clone().catch_up()));
        }
    }

    /// Takes `scale`, unless a newer one is known.
    pub fn learn(&mut self, scale: Scale) {
        self.consider(Found::Answer(Box::new(scale)));
    }

    fn consider(&mut self, found: Found) {
        if self.get().is_none_or(|known| !found.scale().meta.precedes(&known.meta)) {
            self.set(found);
        }
    }

    fn set(&mut self, found: Found) {
        let scale = found.scale();
        let Some(workload) = &self.watched else { return };
        // Whoever changes a field becomes its only manager. One who merely created the workload
        // manages the field too, but is no rival.
        let changed = self
            .get()
            .is_some_and(|old| old.meta.uid == scale.meta.uid && old.replicas != scale.replicas);
        if changed && !workload.meta().precedes(&scale.meta) && !workload.scale_managers.is_empty()
        {
            self.writers = Some(Box::new((workload.scale_managers.to_vec(), Instant::now())));
        }
        (self.found, self.problem) = (Some(found), None);
    }

    fn version(&self) -> Option<Box<str>> {
        Some(self.get()?.meta.resource_version.clone())
    }
}

impl Shared {
    /// Asks the API server for the scale, and takes note of the answer.
    pub(super) async fn read_scale(self: &Rc<Self>, priority: Priority) -> Result<Scale, ApiError> {
        let before = self.with_state(|state| state.scale.version());
        let collection = self.workload.collection().unwrap_or_default();
        let scale = self.cluster.api().get_scale(priority, &collection, &self.target.name).await?;
        self.update(|state| {
            // A fresh answer beats what was known before it was asked for, even with a lower
            // version: versions fall when a cluster is restored from a backup.
            if before == Some(state.scale.version()) {
                state.scale.set(Found::Answer(Box::new(scale.clone())));
            } else {
                state.scale.learn(scale.clone());
            }
        });
        Ok(scale)
    }

    /// Only the scale subresource knows where a custom kind keeps its count and its selector.
    async fn catch_up(self: Rc<Self>) {
        while self.with_state(|state| std::mem::take(&mut state.scale.outdated)) == Some(true) {
            let Err(error) = self.read_scale(Priority::Normal).await else { continue };
            let hint = match error.code() {
                Some(500) => "; give its replicas field a value, such as 0",
                _ => "",
            };
            let problem = format!("cannot read the scale of {}: {error}{hint}", self.title());
            self.update(|state| {
                (state.scale.problem, state.scale.outdated) = (Some(problem), true)
            });
            sleep(READ_RETRY).await;
            // An outage must not leave thousands of workloads waiting for their turn once it ends.
            if error.is_refusal() || error.code() == Some(500) {
                self.cluster.api().turn(Limit::Retries, &self.owner()).await;
            }
        }
        self.with_state(|state| state.scale.reader = None);
    }
}
