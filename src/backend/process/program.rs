//! Finds a program, and builds the command and the environment that start it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Pid, Resource, getrlimit};
use tokio::process::{Child, Command};

use super::tag::Tag;
use crate::app::Process;

pub const SHELL: &str = "/bin/sh";
/// The program and its arguments are passed on as they are, and never read as shell.
const LAUNCHER: &str = r#"ulimit -S -n "$1"; shift; exec "$@""#;

static FILE_LIMIT: LazyLock<String> = LazyLock::new(|| {
    getrlimit(Resource::Nofile).current.map_or("unlimited".into(), |limit| limit.to_string())
});

/// This is read at startup, because Linux reports another path once an upgrade has replaced the file.
pub static OWN_BINARY: LazyLock<PathBuf> = LazyLock::new(|| env::current_exe().unwrap_or_default());

/// Call this at startup, before raising the limit on open files. Programs get the limit as it was,
/// because a high one breaks `select` and slows whatever closes every possible descriptor.
pub fn remember_startup() {
    LazyLock::force(&FILE_LIMIT);
    LazyLock::force(&OWN_BINARY);
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("the working directory {0} does not exist; create it, or correct `workingDir`")]
    Directory(PathBuf),
    #[error("the command {0} was not found; build it, or correct its path")]
    File(PathBuf),
    #[error(
        "the command `{0}` was not found on the PATH; install it, or give its path, as in ./{0}"
    )]
    Command(String),
}

/// Checks that the program is where the launcher will look for it.
pub fn find(process: &Process) -> Result<(), FindError> {
    let directory = directory(process);
    if !directory.is_dir() {
        return Err(FindError::Directory(directory.into()));
    }
    let program = process.command.first().map_or("", String::as_str);
    if program.contains('/') {
        let file: PathBuf = directory.join(program).components().collect();
        return if file.is_file() { Ok(()) } else { Err(FindError::File(file)) };
    }
    let path = process.env.get("PATH").map(OsString::from).or_else(|| env::var_os("PATH"));
    // With no PATH at all, the shell has a list of its own.
    let found = path.is_none_or(|path| {
        env::split_paths(&path).any(|folder| directory.join(folder).join(program).is_file())
    });
    if found { Ok(()) } else { Err(FindError::Command(program.into())) }
}

/// Returns `None` once the child has been reaped.
pub fn id(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

fn directory(process: &Process) -> &Path {
    process.working_dir.as_deref().unwrap_or(Path::new("."))
}

/// The shell inherits wakegate's environment, except for what is meant for wakegate alone.
pub fn shell() -> Command {
    let mut shell = Command::new(SHELL);
    for (name, _) in env::vars_os().filter(|(name, value)| is_private(name, value)) {
        shell.env_remove(name);
    }
    shell
}

/// Whether a variable is one of wakegate's flags, or may hold its key to the trace collector.
fn is_private(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let exporter = name.strip_prefix("OTEL_EXPORTER_OTLP_");
    match exporter.map(|setting| setting.trim_start_matches("TRACES_")) {
        Some("HEADERS") => true,
        Some("ENDPOINT") => value.to_string_lossy().contains(['@', '?']),
        _ => name.starts_with("WAKEGATE_"),
    }
}

pub fn command(process: &Process, name: &str, port: u16, tag: Tag) -> Command {
    let port = port.to_string();
    let expand = |text: &String| text.replace("$(PORT)", &port);
    let mut command = shell();
    let launcher = tag.script() + LAUNCHER;
    command.args(["-c", &launcher, "sh", &FILE_LIMIT]).current_dir(directory(process));
    command.env("HOST", "127.0.0.1").env("POD_NAME", name);
    // Some shells drop a variable whose name they could not use, such as `server.port`.
    let (plain, odd): (Vec<_>, Vec<_>) = process.env.iter().partition(|(name, _)| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    });
    if !odd.is_empty() {
        command.args(["/usr/bin/env", "--"]);
        command.args(odd.into_iter().map(|(name, value)| format!("{name}={}", expand(value))));
    }
    command.envs(plain.into_iter().map(|(name, value)| (name, expand(value))));
    command.env("PORT", &port).args(process.command.iter().map(expand));
    command
}
