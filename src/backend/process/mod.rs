//! Local processes: one program, started once for each pod.

mod group;
mod members;
mod output;
mod port;
mod program;
mod stop;
mod supervisor;
mod versions;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

pub use self::program::{Missing, find, remember_startup};
use self::stop::Killed;
use self::supervisor::Supervisor;
pub use self::watchdog::{Handover, take_over};
use super::{Backend, OnChange, ScaleError};
use crate::app::{
    PodId, PodState, Process, Revision, RevisionId, ScaleChange, StopPolicy, WorkloadState,
};

thread_local! {
    /// Each supervisor holds a receiver until its processes are gone.
    static RUNNING: watch::Sender<()> = watch::Sender::new(());
    /// The programs that have a fixed port, which outlive an edit for as long as they run.
    static FIXED: RefCell<Vec<Weak<Shared>>> = RefCell::default();
}

/// Ends once the processes of every dropped [`Processes`] have.
pub async fn all_ended() {
    RUNNING.with(Clone::clone).closed().await;
}

pub struct Processes(Rc<Shared>);

struct Shared {
    id: RevisionId,
    revision: Arc<Revision>,
    /// As it was when this backend was made. Only `stop_policy` follows edits.
    process: Process,
    stop_policy: watch::Sender<StopPolicy>,
    on_change: OnChange,
    /// Oldest first, terminating ones included.
    supervisors: RefCell<Vec<Rc<Supervisor>>>,
    /// Numbers the pods.
    started: Cell<u64>,
    failure: RefCell<Option<String>>,
    /// What was missing when the App was loaded. A start looks again.
    missing: RefCell<Option<String>>,
    /// Set while the revision's last stop is one that needed SIGKILL.
    killed: RefCell<Option<Killed>>,
}

impl Shared {
    /// Whether a process that is on its way out may be what keeps this program from starting: one
    /// of its own, or one from before an edit that has the same fixed port.
    fn is_preceded(&self) -> bool {
        let is_ending = |shared: &Self| shared.supervisors.borrow().iter().any(|s| s.is_stopped());
        let precedes = |other: Rc<Self>| {
            let is_replaced = other.id == self.id && !std::ptr::eq(&*other, self);
            let runs = !other.supervisors.borrow().is_empty();
            other.process.port == self.process.port && (is_ending(&other) || (is_replaced && runs))
        };
        is_ending(self)
            || FIXED.with_borrow(|all| all.iter().filter_map(Weak::upgrade).any(precedes))
    }

    /// Every version of the revision is told, because status shows only the newest.
    fn record_stop(&self, killed: Option<&Killed>) {
        for version in versions::of(&self.id) {
            version.killed.replace(killed.cloned());
            (version.on_change)();
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        versions::forget_dropped(&self.id);
    }
}

impl Processes {
    pub fn new(id: &RevisionId, revision: &Arc<Revision>, on_change: OnChange) -> Self {
        let process = revision.process.as_deref().cloned().unwrap_or_default();
        let killed = versions::of(id).iter().find_map(|version| version.killed.borrow().clone());
        let shared = Rc::new(Shared {
            killed: killed.into(),
            stop_policy: watch::Sender::new(process.stop_policy()),
            missing: find(&process).err().map(|missing| missing.to_string()).into(),
            id: id.clone(),
            revision: revision.clone(),
            process,
            on_change,
            supervisors: RefCell::default(),
            started: Cell::new(0),
            failure: RefCell::default(),
        });
        if shared.process.port.is_some() {
            FIXED.with_borrow_mut(|all| {
                all.retain(|other| other.strong_count() > 0);
                all.push(Rc::downgrade(&shared));
            });
        }
        versions::add(&shared);
        let processes = Self(shared);
        processes.update(revision);
        processes
    }

    /// The supervisors that make up the scale.
    fn live(&self) -> Vec<Rc<Supervisor>> {
        let supervisors = self.0.supervisors.borrow();
        supervisors.iter().filter(|s| s.pod().state() != PodState::Terminating).cloned().collect()
    }

    fn write(&self, change: &ScaleChange) -> Result<(), ScaleError> {
        let mut live = self.live();
        if live.len() != change.from as usize {
            return Err(ScaleError::Conflict);
        }
        // A victim that crashed meanwhile has come back under another id, and not ready yet.
        live.sort_by_cached_key(|supervisor| {
            let pod = supervisor.pod();
            (change.victims.contains(&pod.id), pod.state() != PodState::Ready)
        });
        live.iter().skip(change.to as usize).for_each(|supervisor| supervisor.stop());
        for _ in change.from..change.to {
            self.start();
        }
        if !self.live().iter().any(|supervisor| supervisor.is_failing()) {
            self.0.failure.take();
        }
        (self.0.on_change)();
        Ok(())
    }

    fn start(&self) {
        let shared = self.0.clone();
        let supervisor = Rc::new(Supervisor::new(&shared));
        shared.supervisors.borrow_mut().push(supervisor.clone());
        let running = RUNNING.with(watch::Sender::subscribe);
        tokio::task::spawn_local(async move {
            supervisor.run(&shared).await;
            shared.supervisors.borrow_mut().retain(|other| !Rc::ptr_eq(other, &supervisor));
            (shared.on_change)();
            drop(running);
        });
    }
}

impl Backend for Processes {
    fn workload_state(&self) -> Arc<WorkloadState> {
        Arc::new(WorkloadState {
            scale: Some(self.live().len() as u32),
            pods: self.0.supervisors.borrow().iter().map(|s| s.pod().pod()).collect(),
            synced: true,
            failure: self.0.failure.borrow().clone(),
            problem: self.0.missing.borrow().clone(),
            killed: self.0.killed.borrow().as_ref().map(Killed::to_string),
            obstacle: self.live().iter().find_map(|supervisor| supervisor.obstacle()),
            ..WorkloadState::default()
        })
    }

    fn template(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.0.process)
    }

    /// The stop settings also reach processes from before the edit, unless those run another
    /// program, to which the new signal could mean something else.
    fn update(&self, revision: &Revision) {
        let Some(process) = &revision.process else { return };
        for version in versions::of(&self.0.id) {
            if version.process.command.first() == process.command.first() {
                version.stop_policy.send_replace(process.stop_policy());
            }
        }
    }

    fn scale(&self, change: ScaleChange) -> LocalBoxFuture<'static, Result<(), ScaleError>> {
        Box::pin(std::future::ready(self.write(&change)))
    }

    fn recheck(&self, pod: &PodId) {
        let refusing = self.0.supervisors.borrow().iter().map(|s| s.pod()).find(|p| p.id == *pod);
        if let Some(refusing) = refusing {
            refusing.recheck();
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.live().iter().for_each(|supervisor| supervisor.stop());
    }
}
