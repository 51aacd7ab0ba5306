//! Stops one start of a program. wakegate does this, or the watchdog once wakegate has gone.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group, test_kill_process};
use tokio::time::{sleep, timeout};

use super::members::{self, ProcessInfo};
use super::output::Output;
use super::tag::Tag;
use crate::app::StopPolicy;
use crate::backoff::Backoff;

/// Only a child's exit can be awaited, so the other processes of a group are polled.
const POLL: Backoff =
    Backoff { first: Duration::from_millis(5), longest: Duration::from_millis(200) };

/// A stop that needed SIGKILL.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "`{}` was still running {} after {}, and was killed with SIGKILL; set process.stopSignal to \
     the signal that shuts it down, or raise process.stopTimeout",
    name.escape_debug(), policy.timeout, policy.signal
)]
pub struct Killed {
    name: String,
    policy: StopPolicy,
}

/// A stop that is under way.
pub struct Stop {
    policy: StopPolicy,
    watchdog: Pid,
    /// This is `None` once the program has ended.
    program: Option<Pid>,
    /// The children that ignored the stop signal before it was sent, and have had no other yet.
    ignoring: Vec<Pid>,
    /// Without this, the processes outside the program's groups are left alone.
    tag: Option<Tag>,
    /// The processes outside the program's groups that have had their signal.
    signalled_daemons: Vec<Pid>,
}

impl Stop {
    pub fn new(policy: StopPolicy, watchdog: Pid, program: Option<Pid>, tag: Option<Tag>) -> Self {
        Self { policy, watchdog, program, ignoring: Vec::new(), tag, signalled_daemons: Vec::new() }
    }

    /// Sends the stop signal to the whole group, as a terminal does, because a wrapper script does
    /// not pass signals on to the server that it runs.
    pub fn signal(&mut self) {
        let signal = self.policy.signal.signal();
        let children = self.running().into_iter().filter(|member| Some(member.id) != self.program);
        self.ignoring = children.filter(|child| child.ignores(signal)).map(|c| c.id).collect();
        self.send(signal);
    }

    /// Waits until every process has ended and closed the output, or else until the timeout.
    /// Whatever runs then is left for [`Stop::kill`], so that it can be logged first.
    pub async fn wait(&mut self, output: &Output) -> Result<(), Killed> {
        let policy = self.policy;
        let ended = async { tokio::join!(self.until_none_runs(), output.closed()) };
        let _ = timeout(policy.timeout.0, ended).await;
        self.survivor().map_or(Ok(()), |name| Err(Killed { name, policy }))
    }

    /// Names a process that still runs, which is the program itself if that does.
    pub fn survivor(&self) -> Option<String> {
        let member = self.running().into_iter().min_by_key(|one| Some(one.id) != self.program);
        Some(member.or_else(|| self.daemons().into_iter().next())?.name)
    }

    /// Kills whatever is left, which includes the watchdog.
    pub fn kill(self) {
        for daemon in self.daemons() {
            // A leader is killed with its group, so that a child being forked does not escape.
            let kill = if daemon.id == daemon.group { kill_process_group } else { kill_process };
            let _ = kill(daemon.id, Signal::KILL);
        }
        self.send(Signal::KILL);
    }

    async fn until_none_runs(&mut self) {
        for polls in 1.. {
            let running = self.running();
            // Once nothing has the program's id, the system may give it to an unrelated process.
            self.program.take_if(|id| !running.iter().any(|m| [m.id, m.group].contains(id)));
            // Daemons come last, because the rest of the group may be stopping them in its own way.
            if running.is_empty() {
                let daemons = self.daemons();
                if daemons.is_empty() {
                    return;
                }
                self.signal_daemons(&daemons);
            }
            self.terminate_orphans(&running);
            sleep(POLL.after(polls)).await;
        }
    }

    /// A shell starts its background jobs with SIGINT and SIGQUIT ignored, so these get SIGTERM.
    /// That waits until the parent has ended, because a server's workers may ignore the signal on
    /// purpose and leave it to the server to stop them in order.
    fn terminate_orphans(&mut self, running: &[ProcessInfo]) {
        for orphan in orphans(running) {
            if self.ignoring.contains(&orphan.id) {
                self.ignoring.retain(|id| *id != orphan.id);
                let _ = kill_process(orphan.id, Signal::TERM);
            }
        }
    }

    /// Signals each daemon once, with its group. Its children in other groups are left to it.
    fn signal_daemons(&mut self, daemons: &[ProcessInfo]) {
        let usual = self.policy.signal.signal();
        let groups: Vec<_> = orphans(daemons)
            .filter(|orphan| !self.signalled_daemons.contains(&orphan.id))
            .map(|orphan| (orphan.group, if orphan.ignores(usual) { Signal::TERM } else { usual }))
            .collect();
        for daemon in daemons {
            if let Some((_, signal)) = groups.iter().find(|(group, _)| *group == daemon.group)
                && !self.signalled_daemons.contains(&daemon.id)
            {
                self.signalled_daemons.push(daemon.id);
                let _ = kill_process(daemon.id, *signal);
            }
        }
    }

    /// Returns the program's descendants that have left its groups.
    fn daemons(&self) -> Vec<ProcessInfo> {
        let mut tagged = self.tag.and_then(members::with_tag).unwrap_or_default();
        let groups = self.groups();
        tagged.retain(|process| !groups.contains(&process.group));
        tagged
    }

    fn running(&self) -> Vec<ProcessInfo> {
        let mut running = members::in_groups(&self.groups()).unwrap_or_else(|| {
            let program = self.program.filter(|id| test_kill_process(*id).is_ok());
            program.map(ProcessInfo::unnamed).into_iter().collect()
        });
        running.retain(|member| ![self.watchdog, getpid()].contains(&member.id));
        running
    }

    fn send(&self, signal: Signal) {
        for group in self.groups() {
            let _ = kill_process_group(group, signal);
        }
    }

    /// The program may lead a group of its own, as `setsid` and `timeout` make it. The watchdog's
    /// group comes last, because a watchdog that sends SIGKILL to its own group dies of it.
    fn groups(&self) -> Vec<Pid> {
        self.program.into_iter().chain([self.watchdog]).collect()
    }
}

/// Returns those of `processes` whose parent is not among them.
fn orphans(processes: &[ProcessInfo]) -> impl Iterator<Item = &ProcessInfo> {
    processes.iter().filter(|child| !processes.iter().any(|other| Some(other.id) == child.parent))
}
