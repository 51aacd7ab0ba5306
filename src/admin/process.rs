//! The standard `process_*` metrics. All but the limit on open files come from Linux's `/proc`.

use metrics::gauge;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use rustix::process::{Resource, getrlimit};

/// Sets the gauges, and appends the CPU time to `page`, since the recorder's counters are integers.
pub fn sample(page: &mut String) {
    if let Some((cpu_seconds, resident_bytes)) = cpu_and_memory() {
        let name = "process_cpu_seconds_total";
        write_help_line(page, name, None, None, "User and system CPU time.");
        write_type_line(page, name, None, None, "counter");
        *page += &format!("{name} {cpu_seconds}\n");
        gauge!("process_resident_memory_bytes").set(resident_bytes as f64);
    }
    if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
        gauge!("process_open_fds").set(descriptors.count() as f64);
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        gauge!("process_max_fds").set(limit as f64);
    }
}

fn cpu_and_memory() -> Option<(f64, u64)> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let cpu = (field(14)? + field(15)?) as f64 / rustix::param::clock_ticks_per_second() as f64;
    Some((cpu, field(24)? * rustix::param::page_size() as u64))
}
