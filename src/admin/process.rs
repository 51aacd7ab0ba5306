//! The standard `process_*` metrics. All but the limit on open files come from Linux's `/proc`.

use metrics::gauge;
use rustix::process::{Resource, getrlimit};

/// Sets the gauges, and returns the seconds of CPU time.
pub fn sample() -> Option<f64> {
    if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
        gauge!("process_open_fds").set(descriptors.count() as f64);
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        gauge!("process_max_fds").set(limit as f64);
    }
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<f64>().ok();
    gauge!("process_resident_memory_bytes").set(field(24)? * rustix::param::page_size() as f64);
    Some((field(14)? + field(15)?) / rustix::param::clock_ticks_per_second() as f64)
}
