//! The command line, with one module for each command.

mod address;
mod check;
mod crd;
mod demo;
mod import;
mod logging;
mod run;
mod sample;
mod server;
#[cfg(test)]
mod server_tests;
mod status;
mod watchdog;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Holds requests for sleeping services, wakes them, and puts them back to sleep.
#[derive(Parser)]
#[command(name = "wakegate", version, after_help = "To see it work: wakegate demo")]
enum Command {
    /// Serve the sample app from zero, with nothing to set up
    Demo(demo::Args),
    /// Serve Apps from files or from the cluster, or one local program
    Run(Box<run::Args>),
    /// Validate manifests
    Check(check::Args),
    /// Show what each revision is doing, and why
    Status(status::Args),
    /// Print the CustomResourceDefinition of App
    Crd,
    /// Print a Knative Service as a Deployment and an App
    Import(import::Args),
    /// Run the sample app, on $PORT
    Sample(sample::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Watchdog(watchdog::Args),
}

pub fn main() -> ExitCode {
    match Command::parse() {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(*args),
        Command::Check(args) => check::run(args),
        Command::Status(args) => status::run(args),
        Command::Crd => crd::run(),
        Command::Import(args) => import::run(args),
        Command::Sample(args) => sample::run(args),
        Command::Watchdog(args) => watchdog::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "wakegate", &mut script);
            print(&script)
        }
    }
}

/// Writes a command's output. A closed pipe, as when `head` has seen enough, is not an error.
fn print(output: &[u8]) -> ExitCode {
    match io::stdout().write_all(output) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => fail(error),
        _ => ExitCode::SUCCESS,
    }
}

fn fail(error: impl Display) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_of_run_has_a_variable_that_kubernetes_does_not_set() {
        let mut command = Command::command();
        command.clone().debug_assert();
        let run = command.find_subcommand_mut("run").unwrap();
        let flags: Vec<_> = run.get_arguments().filter(|arg| !arg.is_positional()).collect();
        assert!(flags.len() > 10);
        for flag in flags {
            let name = flag.get_long().unwrap().to_uppercase().replace('-', "_");
            assert_eq!(flag.get_env().unwrap(), format!("WAKEGATE_{name}").as_str());
            // A Service named wakegate puts these into every pod of its namespace.
            let exact = ["SERVICE_HOST", "SERVICE_PORT"].contains(&name.as_str());
            let per_port = name.starts_with("PORT") || name.starts_with("SERVICE_PORT_");
            assert!(!exact && !per_port, "{name}");
        }
    }
}
