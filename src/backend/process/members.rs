//! Lists the processes that one start of a program still has running.

use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::tag::Tag;

pub struct ProcessInfo {
    pub id: Pid,
    pub group: Pid,
    pub parent: Option<Pid>,
    pub name: String,
    /// The mask has one bit for each signal that the process ignores, with signal 1 lowest.
    ignored: u64,
}

impl ProcessInfo {
    /// A process of which nothing is known but that it exists.
    pub fn unnamed(id: Pid) -> Self {
        let name = format!("process {}", id.as_raw_pid());
        Self { id, group: id, parent: None, name, ignored: 0 }
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored >> (signal.as_raw() - 1) & 1 == 1
    }

    /// Reads `/proc/<id>/status`, and returns `None` for a zombie.
    fn parse(id: Pid, group: Pid, status: &str) -> Option<Self> {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        // The first thread shows as a zombie once it has ended, even while others still run.
        if field("State:")?.starts_with(['Z', 'X']) && field("Threads:").is_none_or(|n| n == "1") {
            return None;
        }
        let ignored = field("SigIgn:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        Some(Self {
            id,
            group,
            parent: field("PPid:").and_then(parse_id),
            name: field("Name:")?.into(),
            ignored: ignored.unwrap_or(0),
        })
    }
}

/// Returns the running processes of `groups`, or `None` if they cannot be listed, as on a system
/// without Linux's `/proc`, or when descriptors have run out.
pub fn in_groups(groups: &[Pid]) -> Option<Vec<ProcessInfo>> {
    list(|_, group| groups.contains(&group))
}

/// Returns the running processes that have `tag`, in whichever group.
pub fn with_tag(tag: Tag) -> Option<Vec<ProcessInfo>> {
    list(|id, _| read(id, "limits").is_ok_and(|limits| Tag::in_limits(&limits) == Some(tag)))
}

/// A process that has exited counts as ended even before it is reaped.
pub fn is_running(id: Pid) -> bool {
    !read(id, "status").is_ok_and(|status| ProcessInfo::parse(id, id, &status).is_none())
}

/// `is_member` is given the id of each process, and that of its group.
fn list(is_member: impl Fn(Pid, Pid) -> bool) -> Option<Vec<ProcessInfo>> {
    fs::metadata("/proc/self/status").ok().filter(|_| cfg!(target_os = "linux"))?;
    let mut members = Vec::new();
    for entry in fs::read_dir("/proc").ok()? {
        let Some(id) = entry.ok()?.file_name().to_str().and_then(parse_id) else { continue };
        let stat = read(id, "stat").ok()?;
        let group = stat.rsplit_once(") ").and_then(|(_, rest)| parse_id(rest.split(' ').nth(2)?));
        if let Some(group) = group.filter(|group| is_member(id, *group)) {
            members.extend(ProcessInfo::parse(id, group, &read(id, "status").ok()?));
        }
    }
    Some(members)
}

/// The text is empty for a process that has just ended, or that belongs to another user.
fn read(process: Pid, file: &str) -> io::Result<String> {
    match fs::read(format!("/proc/{}/{file}", process.as_raw_pid())) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(String::new()),
            _ => Err(error),
        },
    }
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse::<u32>().ok()?.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(state: &str, threads: u32) -> Option<ProcessInfo> {
        let status = format!(
            "Name:\tmy server\nState:\t{state}\nPPid:\t7\nThreads:\t{threads}\n\
             SigIgn:\t0000000000000006\n"
        );
        ProcessInfo::parse(Pid::INIT, Pid::INIT, &status)
    }

    #[test]
    fn a_status_gives_the_name_the_parent_and_the_ignored_signals() {
        let member = parse("S (sleeping)", 1).unwrap();
        assert_eq!((member.name.as_str(), member.parent), ("my server", Pid::from_raw(7)));
        let signals = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
        assert_eq!(signals.map(|signal| member.ignores(signal)), [false, true, true, false]);
    }

    #[test]
    fn a_zombie_runs_only_while_it_has_other_threads() {
        assert!(parse("Z (zombie)", 1).is_none());
        assert!(parse("Z (zombie)", 3).is_some());
    }
}
