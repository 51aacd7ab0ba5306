//! A number that every descendant of one start inherits, by which a daemon is traced to it.
//!
//! A daemon leaves its process group, its session and its parent, closes its files, and may write
//! over its environment, as nginx does. It keeps its resource limits, which anyone may read in
//! `/proc`. So the number is set as the soft limit on file locks, which Linux no longer enforces.

use std::fmt::{self, Display};
use std::num::ParseIntError;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u64);

impl Tag {
    /// It is random, because other wakegates choose theirs too, also in containers.
    pub fn random() -> Self {
        Self(fastrand::u64(1 << 32..1 << 62))
    }

    /// Returns the shell commands that set it. bash and dash have different letters for the limit.
    pub fn script(self) -> String {
        match cfg!(target_os = "linux") {
            true => format!("{{ ulimit -S -x {self} || ulimit -S -w {self}; }} 2>/dev/null; "),
            false => String::new(),
        }
    }

    /// Reads it from the text of `/proc/<id>/limits`.
    pub fn in_limits(limits: &str) -> Option<Self> {
        let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        values.split_whitespace().next()?.parse().ok()
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Tag {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
