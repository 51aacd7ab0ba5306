//! Keeps one process running until it is told to stop, starting it again whenever it ends.

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;
use tokio::time::sleep;

use super::Shared;
use super::group::{Group, StartError};
use crate::app::{PodId, PodState, Port};
use crate::backend::readiness::Tracked;
use crate::upstream::probe::Probe;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// A process that has run for this long is no longer taken to be in a crash loop.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// A program that ignores `$PORT` looks like a slow start, so one gets a hint after this long.
const SLOW_START: Duration = Duration::from_secs(10);

pub struct Supervisor {
    /// Each start is a new pod.
    pod: RefCell<Rc<Tracked>>,
    stopped: SetOnce<()>,
    /// The starts in a row that never turned ready, the present one included.
    attempts: Cell<u32>,
    /// The present start has taken [`SLOW_START`], and goes on.
    slow: Cell<bool>,
}

impl Supervisor {
    pub fn new(shared: &Shared) -> Self {
        Self {
            pod: new_pod(shared).into(),
            stopped: SetOnce::new(),
            attempts: Cell::new(0),
            slow: Cell::new(false),
        }
    }

    pub fn pod(&self) -> Rc<Tracked> {
        self.pod.borrow().clone()
    }

    /// Whether it has needed more than one attempt, and has not succeeded yet.
    pub fn is_failing(&self) -> bool {
        self.attempts.get() >= 2
    }

    pub fn obstacle(&self) -> Option<String> {
        let trouble = self.pod().trouble().filter(|_| self.slow.get())?;
        Some(format!(
            "{trouble}; the program must serve on $PORT, which its arguments can name as $(PORT)"
        ))
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.initialized()
    }

    pub fn stop(&self) {
        self.pod().set_state(PodState::Terminating);
        let _ = self.stopped.set(());
    }

    pub async fn run(&self, shared: &Shared) {
        let mut backoff = FIRST_BACKOFF;
        while !self.stopped.initialized() {
            let started = Instant::now();
            self.run_once(shared).await;
            if started.elapsed() >= LONGEST_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            let _ = tokio::time::timeout(backoff, self.stopped.wait()).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
            if !self.stopped.initialized() {
                self.pod.replace(new_pod(shared));
                (shared.on_change)();
            }
        }
    }

    async fn run_once(&self, shared: &Shared) {
        self.attempts.update(|attempts| attempts.saturating_add(1));
        let pod = self.pod();
        let policy = shared.stop_policy.subscribe();
        let mut group = match Group::start(&shared.process, &pod.pod().name, policy) {
            Ok(group) => group,
            Err(error) => return self.failed(shared, error.to_string()),
        };
        if shared.missing.take().is_some() {
            (shared.on_change)();
        }
        let port = group.port();
        let exit = tokio::select! {
            biased;
            _ = self.stopped.wait() => None,
            exit = group.exited() => Some(exit),
            () = self.probe(shared, port) => None,
        };
        self.slow.set(false);
        let crashed = exit.is_some();
        if let Some(exit) = exit {
            pod.set_state(PodState::Unready);
            let cause = match exit {
                Ok(status) => self.explain(shared, status, group.last_line().await),
                Err(error) => StartError::Io(error).to_string(),
            };
            self.failed(shared, cause);
        }
        match group.end().await {
            Err(killed) => {
                tracing::warn!(pod = %pod.pod().name, "{killed}");
                shared.record_stop(Some(&killed));
            }
            // A crash does not show that the program can be stopped cleanly.
            Ok(()) if crashed => {}
            Ok(()) => shared.record_stop(None),
        }
    }

    /// Never ends.
    async fn probe(&self, shared: &Shared, number: u16) {
        let pod = self.pod();
        let protocol = shared.revision.protocol.unwrap_or_default();
        let probe = Probe::of(&shared.revision, Port { number, protocol });
        // A program that binds `localhost` gets either.
        let loopback = async || Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        let on_ready = || {
            self.attempts.set(0);
            self.slow.set(false);
            shared.failure.take();
        };
        let hint = async {
            sleep(SLOW_START).await;
            self.slow.set(self.attempts.get() > 0);
            if let Some(obstacle) = self.obstacle() {
                tracing::warn!(pod = %pod.pod().name, "not ready after {SLOW_START:?}: {obstacle}");
                (shared.on_change)();
            }
        };
        tokio::join!(pod.follow(loopback, &probe, protocol, on_ready), hint);
    }

    fn explain(&self, shared: &Shared, status: ExitStatus, last_line: Option<String>) -> String {
        let program = shared.process.command.first().map_or("", String::as_str);
        if self.attempts.get() == 0 {
            return format!("`{program}` ended with {status}, and will be started again");
        }
        let said = last_line.map(|line| format!(" ({line:?})")).unwrap_or_default();
        // 126 and 127 are how a shell reports a command that it could not run.
        match status.code() {
            Some(127) => {
                format!("`{program}` needs a command that was not found{said}; install that")
            }
            Some(126) => format!(
                "`{program}` cannot be run{said}; make it executable, or correct the command"
            ),
            Some(0) => format!(
                "`{program}` exited before it was ready{said}; it must stay in the foreground and \
                 listen on $PORT"
            ),
            _ => format!(
                "`{program}` ended with {status} before it was ready{said}; see its output, and \
                 correct the program or the command"
            ),
        }
    }

    fn failed(&self, shared: &Shared, cause: String) {
        tracing::warn!(pod = %self.pod().pod().name, "{cause}");
        // A program that cannot run twice at once fails until the one before it has ended.
        if shared.is_preceded() {
            self.attempts.set(0);
        }
        if self.is_failing() && !self.stopped.initialized() {
            shared.failure.replace(Some(cause));
            (shared.on_change)();
        }
    }
}

fn new_pod(shared: &Shared) -> Rc<Tracked> {
    // An edited revision counts its pods from 1 again, while the old ones may still be draining.
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    shared.started.update(|started| started + 1);
    let name = format!("{}-{}-{}", shared.id.app.name, shared.id.name, shared.started.get());
    let id = PodId(format!("{name}/{}", SERIAL.fetch_add(1, Ordering::Relaxed)).into());
    Rc::new(Tracked::new(id, &name, shared.on_change.clone()))
}
