//! `/metrics`, in Prometheus's text format.
//!
//! Each series is read from the state of its revision, so it goes when the revision does. Series
//! that would only say "never" are left out, which keeps a sleeping App at five. Histograms are
//! most of the rest, so of sleeping revisions only a bounded number have them.

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::time::Instant;

use metrics::{counter, gauge};
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use rustix::process::{Resource, getrlimit};

use crate::gate::{Histogram, Outcome};
use crate::proxy::Stats;
use crate::status::PHASES;
use crate::status::WRITE_RESULTS;
use crate::status::{Replicas, RevisionEntry, StatusRegistry};
use crate::telemetry::recorder;

/// How many sleeping revisions keep their histograms, which come to 126 series each.
const DETAILED_SLEEPERS: usize = 250;

/// A revision, with its labels as they are written.
type Row = (String, Arc<RevisionEntry>);

pub fn render(statuses: &StatusRegistry, stats: &Stats) -> Result<String, fmt::Error> {
    let mut rows: Vec<Row> = statuses.entries().into_iter().map(|e| (labels(&e), e)).collect();
    rows.dedup_by(|later, first| later.0 == first.0);
    let (detailed, omitted) = split_by_detail(&rows);
    let mut page = Page { text: String::new(), rows: &rows, detailed: &detailed };
    page.requests()?;
    page.scale()?;
    page.cold_starts()?;
    page.series_history(&omitted)?;
    page.cpu_time()?;
    sample_replica(statuses, stats);
    sample_process();
    Ok(page.text + &recorder::render())
}

/// Records the process-wide values that are cheaper to read at a scrape than to keep up to date.
fn sample_replica(statuses: &StatusRegistry, stats: &Stats) {
    gauge!("wakegate_connections").set(stats.connections as f64);
    gauge!("wakegate_held_bytes").set(stats.held_bytes as f64);
    counter!("wakegate_unrouted_total").absolute(stats.unrouted);
    gauge!("wakegate_problems").set(statuses.problems().len() as f64);
    if let Some(Replicas { name, leader, unheard, .. }) = statuses.replicas() {
        gauge!("wakegate_leader_heard").set(u8::from(leader.is_some()));
        gauge!("wakegate_leader").set(u8::from(leader == Some(name)));
        gauge!("wakegate_replicas_unheard").set(unheard.len() as f64);
    }
}

/// All but the limit come from Linux's `/proc`.
fn sample_process() {
    if let Some((_, resident)) = cpu_and_memory() {
        gauge!("process_resident_memory_bytes").set(resident as f64);
    }
    if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
        gauge!("process_open_fds").set(descriptors.count() as f64);
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        gauge!("process_max_fds").set(limit as f64);
    }
}

/// Names are validated as DNS labels and names, so there is nothing to escape.
fn labels(entry: &RevisionEntry) -> String {
    let id = &entry.snapshot().id;
    format!(r#"namespace="{}",app="{}",revision="{}""#, id.app.namespace, id.app.name, id.name)
}

/// The revisions whose histograms are reported, which are those that are awake and the sleeping ones
/// that were used last, and then the revisions whose histograms are left out.
fn split_by_detail(rows: &[Row]) -> (Vec<&Row>, Vec<&Row>) {
    let (mut awake, mut sleepers): (Vec<_>, Vec<_>) =
        rows.iter().partition(|(_, entry)| entry.snapshot().is_awake());
    sleepers.retain(|(_, entry)| {
        entry.gate.metrics().total() > 0 || entry.snapshot().cold_starts.is_some()
    });
    if sleepers.len() > DETAILED_SLEEPERS {
        let now = Instant::now();
        sleepers.sort_by_cached_key(|(_, entry)| entry.gate.load(now).idle_for);
    }
    let omitted = sleepers.split_off(sleepers.len().min(DETAILED_SLEEPERS));
    awake.append(&mut sleepers);
    (awake, omitted)
}

struct Page<'a> {
    text: String,
    rows: &'a [Row],
    detailed: &'a [&'a Row],
}

impl Page<'_> {
    fn requests(&mut self) -> fmt::Result {
        self.counters(
            "wakegate_requests_total",
            "Requests that have ended.",
            "outcome",
            |entry| {
                let all = Outcome::ALL
                    .map(|outcome| (outcome.label(), entry.gate.metrics().count(outcome)));
                all.into_iter().filter(|(_, count)| *count > 0)
            },
        )?;
        self.histograms(
            "wakegate_request_duration_seconds",
            "Time from a request's arrival to the end of its response.",
            |entry| &entry.gate.metrics().duration,
        )?;
        self.histograms(
            "wakegate_hold_duration_seconds",
            "Time that held requests waited for a pod.",
            |entry| &entry.gate.metrics().held,
        )?;
        self.each("wakegate_requests_held", "Requests waiting for a pod.", |e| e.gate.counts().0)?;
        self.each("wakegate_requests_in_flight", "Requests open to pods.", |e| e.gate.counts().1)
    }

    fn scale(&mut self) -> fmt::Result {
        self.each("wakegate_pods_desired", "The scale that is wanted.", |e| e.snapshot().desired)?;
        self.each("wakegate_pods_ready", "Pods that are ready.", |e| e.snapshot().ready)?;
        self.counters("wakegate_scale_writes_total", "Writes of the scale.", "result", |entry| {
            // All come with the first write, so that `rate` sees a first failure.
            let writes = entry.snapshot().writes;
            let all = WRITE_RESULTS.map(|(_, label)| label).into_iter().zip(writes);
            all.filter(move |_| writes.iter().any(|count| *count > 0))
        })?;
        self.each(
            "wakegate_wrong_victims_total",
            "Pods that a scale-down removed in place of drained ones.",
            |entry| entry.snapshot().wrong_victims,
        )
    }

    fn cold_starts(&mut self) -> fmt::Result {
        self.some("wakegate_cold_starts_total", "Cold starts that have ended.", self.rows, |e| {
            let (_, total) = e.snapshot().cold_starts.as_ref()?.whole.cumulative().last()?;
            Some(total)
        })?;
        let name = "wakegate_cold_start_duration_seconds";
        self.head(
            name,
            "histogram",
            "Time from the call for a first pod to the release of requests.",
        )?;
        for (labels, entry) in self.detailed {
            if let Some(all) = &entry.snapshot().cold_starts {
                self.histogram(name, labels, &all.whole)?;
            }
        }
        let name = "wakegate_cold_start_phase_seconds";
        self.head(name, "histogram", "Time that cold starts spent in each phase.")?;
        for (labels, entry) in self.detailed {
            let snapshot = entry.snapshot();
            let phases = snapshot.cold_starts.iter().flat_map(|all| &all.phases);
            for (phase, histogram) in PHASES.iter().zip(phases) {
                self.histogram(name, &format!(r#"{labels},phase="{phase}""#), histogram)?;
            }
        }
        Ok(())
    }

    /// Tells a query whether the counts with which a series appears are recent.
    fn series_history(&mut self, omitted: &[&Row]) -> fmt::Result {
        let help = "Time for which this replica has counted for the revision.";
        self.some("wakegate_revision_age_seconds", help, self.rows, |entry| {
            let has_written = entry.snapshot().writes.iter().any(|count| *count > 0);
            let has_counts = has_written || entry.gate.metrics().total() > 0;
            has_counts.then(|| entry.created.elapsed().as_secs())
        })?;
        let help = "1 while the histograms of a sleeping revision are left out.";
        self.some("wakegate_histograms_omitted", help, omitted.iter().copied(), |_| Some(1))
    }

    /// The recorder's counters are whole numbers, so this one is written here.
    fn cpu_time(&mut self) -> fmt::Result {
        let Some((seconds, _)) = cpu_and_memory() else { return Ok(()) };
        self.head("process_cpu_seconds_total", "counter", "User and system CPU time.")?;
        writeln!(self.text, "process_cpu_seconds_total {seconds}")
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) -> fmt::Result {
        write_help_line(&mut self.text, name, None, None, help);
        write_type_line(&mut self.text, name, None, None, kind);
        Ok(())
    }

    fn each<T: Display>(
        &mut self,
        name: &str,
        help: &str,
        value: fn(&RevisionEntry) -> T,
    ) -> fmt::Result {
        self.some(name, help, self.rows, |entry| Some(value(entry)))
    }

    fn some<'r, T: Display>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = &'r Row>,
        value: impl Fn(&RevisionEntry) -> Option<T>,
    ) -> fmt::Result {
        self.head(name, kind_of(name), help)?;
        for (labels, entry) in rows {
            if let Some(value) = value(entry) {
                writeln!(self.text, "{name}{{{labels}}} {value}")?;
            }
        }
        Ok(())
    }

    fn counters<I: IntoIterator<Item = (&'static str, u64)>>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        counts: fn(&RevisionEntry) -> I,
    ) -> fmt::Result {
        self.head(name, "counter", help)?;
        for (labels, entry) in self.rows {
            for (value, count) in counts(entry) {
                writeln!(self.text, r#"{name}{{{labels},{label}="{value}"}} {count}"#)?;
            }
        }
        Ok(())
    }

    fn histograms(
        &mut self,
        name: &str,
        help: &str,
        of: fn(&RevisionEntry) -> &Histogram,
    ) -> fmt::Result {
        self.head(name, "histogram", help)?;
        self.detailed.iter().try_for_each(|(labels, entry)| self.histogram(name, labels, of(entry)))
    }

    fn histogram(&mut self, name: &str, labels: &str, histogram: &Histogram) -> fmt::Result {
        let buckets: Vec<_> = histogram.cumulative().collect();
        let Some(((_, total @ 1..), finite)) = buckets.split_last() else { return Ok(()) };
        for (bound, count) in finite {
            writeln!(self.text, r#"{name}_bucket{{{labels},le="{bound}"}} {count}"#)?;
        }
        writeln!(self.text, r#"{name}_bucket{{{labels},le="+Inf"}} {total}"#)?;
        writeln!(self.text, "{name}_sum{{{labels}}} {}", histogram.sum().as_secs_f64())?;
        writeln!(self.text, "{name}_count{{{labels}}} {total}")
    }
}

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

/// In seconds and bytes.
fn cpu_and_memory() -> Option<(f64, u64)> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let cpu = (field(14)? + field(15)?) as f64 / rustix::param::clock_ticks_per_second() as f64;
    Some((cpu, field(24)? * rustix::param::page_size() as u64))
}
