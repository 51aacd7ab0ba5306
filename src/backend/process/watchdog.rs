//! Stops a program when wakegate has exited without doing so.
//!
//! The watchdog is a shell, which costs little while it waits. wakegate tells it over a pipe how
//! the program is to be stopped. When that pipe closes, however wakegate went, the shell runs
//! `wakegate watchdog`, which is [`stop_orphaned_program`].

use std::io::{self, PipeReader, PipeWriter, Write};

use rustix::process::{Pid, getpgrp, getppid};
use tokio::process::Child;

use super::members;
use super::output::Output;
use super::program;
use super::stop::Stop;
use super::tag::Tag;
use crate::app::{StopPolicy, StopSignal};
use crate::telemetry::process_output;

/// The script's standard output is the reading end of the program's output. Holding that open keeps the
/// program from dying of SIGPIPE when it logs its shutdown. The last branch is for a wakegate
/// binary that has been removed since.
const SCRIPT: &str = r#"trap '' $1
while read -r line; do state=$line; done
set -- $state
"$BINARY" watchdog "$POD_NAME" "$@" <&1 >&2 || { cat <&1 >&2 & kill -s "$1" 0; sleep "$3"; }
kill -s KILL 0"#;

/// What a watchdog has to know to stop its program.
#[derive(Clone, Copy)]
pub struct WatchdogState {
    pub policy: StopPolicy,
    /// This is `None` before the program has started and after it has ended.
    pub program: Option<Pid>,
    /// This is `None` if what has left the program's groups is to be left alone.
    pub tag: Option<Tag>,
    /// The program is known to go into the background.
    pub daemonizes: bool,
    /// The stop signal has been sent. Many programs take a second one as an order to quit at once.
    pub signalled: bool,
}

impl WatchdogState {
    /// Decides whether the stop includes daemons, which cannot be told once the signal has ended the
    /// program. One that still runs has detached its children on purpose, as it would a browser.
    pub fn at_stop(self) -> Self {
        let daemonizes = self.daemonizes || !self.program.is_some_and(members::is_running);
        Self { tag: self.tag.filter(|_| daemonizes), daemonizes, ..self }
    }
}

/// The leader of a new process group.
pub struct Watchdog {
    pub id: Pid,
    shell: Child,
    pipe: PipeWriter,
}

impl Watchdog {
    pub fn start(name: &str, output: PipeReader) -> io::Result<Self> {
        let (input, pipe) = io::pipe()?;
        let signals: Vec<_> = StopSignal::all().map(StopSignal::short_name).collect();
        let shell = program::shell()
            .args(["-c", SCRIPT, "wakegate-watchdog", &signals.join(" ")])
            .env("BINARY", &*program::OWN_BINARY)
            .env("POD_NAME", name)
            .process_group(0)
            .stdin(input)
            .stdout(output)
            .spawn()?;
        let id = program::id(&shell).ok_or_else(|| io::Error::other("the watchdog has no id"))?;
        Ok(Self { id, shell, pipe })
    }

    /// Sends the arguments of `wakegate watchdog`, as one line that replaces the one before.
    pub fn update(&self, state: WatchdogState) {
        let WatchdogState { policy, program, tag, daemonizes, signalled } = state;
        let (signal, timeout) = (policy.signal.short_name(), policy.timeout.0.as_secs_f64());
        let flags = [
            program.map(|id| format!("--program {}", id.as_raw_pid())),
            tag.map(|tag| format!("--tag {tag}")),
            daemonizes.then(|| "--daemonizes".into()),
            signalled.then(|| "--signalled".into()),
        ];
        let flags = flags.map(Option::unwrap_or_default).join(" ");
        let line = format!("{signal} --seconds {timeout} {flags}\n");
        // The write fails only if someone has killed the watchdog, and wakegate can do without it.
        let _ = (&self.pipe).write_all(line.as_bytes());
    }

    pub async fn reap(mut self) {
        let _ = self.shell.wait().await;
    }
}

/// Stops the program of the watchdog that ran this process. Standard input is the program's output.
pub fn stop_orphaned_program(name: &str, state: WatchdogState) -> io::Result<()> {
    let watchdog = getpgrp();
    if getppid() != Some(watchdog) {
        return Err(io::Error::other("only wakegate's own watchdog runs this command"));
    }
    let state = state.at_stop();
    let writer = process_output::writer()?;
    let output = Output::relay(name, io::stdin())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let mut stop = Stop::new(state.policy, watchdog, state.program, state.tag);
    if !state.signalled {
        stop.signal();
    }
    if let Err(killed) = runtime.block_on(stop.wait(&output)) {
        writer.send(format!("warning: {name}: {killed}\n").into_bytes());
    }
    writer.flush();
    stop.kill();
    Ok(())
}
