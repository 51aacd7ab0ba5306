//! `wakegate watchdog`, which a local process's watchdog runs after wakegate has exited.

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::Pid;

use super::output::fail;
use crate::app::{Span, StopPolicy, StopSignal};
use crate::backend::process::{Tag, WatchdogState, stop_orphaned_program};

#[derive(clap::Args)]
pub struct Args {
    pod: String,
    signal: StopSignal,
    #[arg(long)]
    seconds: f64,
    #[arg(long, value_parser = clap::value_parser!(i32).range(2..))]
    program: Option<i32>,
    #[arg(long)]
    tag: Option<Tag>,
    #[arg(long)]
    signalled: bool,
    /// The program is known to go into the background
    #[arg(long)]
    daemonizes: bool,
}

pub fn run(args: Args) -> ExitCode {
    let timeout = match Duration::try_from_secs_f64(args.seconds) {
        Ok(timeout) => Span(timeout),
        Err(error) => return fail(error),
    };
    let state = WatchdogState {
        policy: StopPolicy { signal: args.signal, timeout },
        program: args.program.and_then(Pid::from_raw),
        tag: args.tag,
        daemonizes: args.daemonizes,
        signalled: args.signalled,
    };
    stop_orphaned_program(&args.pod, state).map_or_else(fail, |()| ExitCode::SUCCESS)
}
