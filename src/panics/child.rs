//! Runs part of a test in a process of its own, since a process has one panic hook and one recorder.

use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const IS_CHILD: &str = "WAKEGATE_TEST_IS_CHILD";

pub struct Exited {
    pub code: Option<i32>,
    pub log: String,
    /// The child's working directory.
    pub dir: TempDir,
}

/// Runs the calling test again in a child, where `body` is called and this function never returns.
/// `body` must be a closure that is written in the test function, because its type names the test.
/// The log is read only after the exit, so a child that logs much finds its reader stalled.
pub fn run(body: impl FnOnce()) -> Exited {
    if std::env::var_os(IS_CHILD).is_some() {
        body();
        std::process::exit(0);
    }
    let path = std::any::type_name_of_val(&body).trim_end_matches("::{{closure}}");
    let dir = TempDir::new().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", path.split_once("::").unwrap().1])
        .env(IS_CHILD, "1")
        .env_remove("RUST_BACKTRACE")
        .current_dir(&dir)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    if !eventually(|| child.try_wait().unwrap().is_some()) {
        child.kill().unwrap();
    }
    let code = child.wait().unwrap().code();
    Exited { code, log: read_to_string(child.stderr.take().unwrap()).unwrap(), dir }
}

/// Whether `condition` comes true within a minute, which is far more than a passing test needs.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
