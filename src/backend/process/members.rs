//! Lists the processes that one start of a program still has running.

use std::fs;

use rustix::process::{Pid, Signal};

pub struct Member {
    pub id: Pid,
    pub group: Pid,
    pub parent: Option<Pid>,
    pub name: String,
    /// One bit for each signal that it ignores, with signal 1 lowest.
    ignored: u64,
}

impl Member {
    /// A process of which nothing is known but that it exists.
    pub fn unnamed(id: Pid) -> Self {
        let name = format!("process {}", id.as_raw_pid());
        Self { id, group: id, parent: None, name, ignored: 0 }
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored >> (signal.as_raw() - 1) & 1 == 1
    }

    /// Reads `/proc/<id>/status`. `None` for a process that has ended and waits to be reaped.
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

/// The running processes of these process groups. `None` on a system without Linux's `/proc`.
pub fn list(groups: &[Pid]) -> Option<Vec<Member>> {
    fs::metadata("/proc/self/status").ok().filter(|_| cfg!(target_os = "linux"))?;
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let members = entries.filter_map(|entry| {
        let id = parse_id(entry.file_name().to_str()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let group = parse_id(stat.rsplit_once(") ")?.1.split(' ').nth(2)?)?;
        if !groups.contains(&group) {
            return None;
        }
        let status = fs::read(entry.path().join("status")).ok()?;
        Member::parse(id, group, &String::from_utf8_lossy(&status))
    });
    Some(members.collect())
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse::<u32>().ok()?.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(state: &str, threads: u32) -> Option<Member> {
        let status = format!(
            "Name:\tmy server\nState:\t{state}\nPPid:\t7\nThreads:\t{threads}\n\
             SigIgn:\t0000000000000006\n"
        );
        Member::parse(Pid::INIT, Pid::INIT, &status)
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
