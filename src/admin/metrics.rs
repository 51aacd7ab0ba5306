//! `/metrics`, in Prometheus's text format.
//!
//! A revision's series are read from its state at each scrape, so they disappear with it. A series
//! that has never counted anything is left out, which leaves an unused App with five. Histograms
//! make up most of the rest, so only a bounded number of sleeping revisions report them.
//!
//! The process-wide series come from [`recorder`].

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::time::Instant;

use metrics::{counter, gauge};
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};

use super::process;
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
    process::sample(&mut page.text);
    sample_replica(statuses, stats);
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

/// Formatted once for all of a revision's lines, where the exporter's `write_metric_line` would
/// allocate for each label of each line. The names are valid in DNS, so they need no escaping.
fn labels(entry: &RevisionEntry) -> String {
    let id = &entry.snapshot().id;
    format!(r#"namespace="{}",app="{}",revision="{}""#, id.app.namespace, id.app.name, id.name)
}

/// Returns the revisions whose histograms are reported, and those whose histograms are left out.
/// The first are the revisions that are awake, and the sleeping ones that were used last.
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
        self.series("wakegate_requests_held", "Requests waiting for a pod.", |e| {
            e.gate.counts().0
        })?;
        self.series("wakegate_requests_in_flight", "Requests open to pods.", |e| e.gate.counts().1)
    }

    fn scale(&mut self) -> fmt::Result {
        self.series("wakegate_pods_desired", "The scale that is wanted.", |e| {
            e.snapshot().status.desired
        })?;
        self.series("wakegate_pods_ready", "Pods that are ready.", |e| e.snapshot().status.ready)?;
        self.counters("wakegate_scale_writes_total", "Writes of the scale.", "result", |entry| {
            // The first write creates the series of every result, so that `rate` sees a first failure.
            let writes = entry.snapshot().writes;
            let all = WRITE_RESULTS.map(|(_, label)| label).into_iter().zip(writes);
            all.filter(move |_| writes.iter().any(|count| *count > 0))
        })?;
        self.series(
            "wakegate_wrong_victims_total",
            "Pods that a scale-down removed in place of drained ones.",
            |entry| entry.snapshot().wrong_victims,
        )
    }

    fn cold_starts(&mut self) -> fmt::Result {
        self.optional_series(
            "wakegate_cold_starts_total",
            "Cold starts that have ended.",
            self.rows,
            |e| {
                let (_, total) = e.snapshot().cold_starts.as_ref()?.whole.cumulative().last()?;
                Some(total)
            },
        )?;
        let name = "wakegate_cold_start_duration_seconds";
        self.describe(
            name,
            "histogram",
            "Time from the call for a first pod to the release of requests.",
        );
        for (labels, entry) in self.detailed {
            if let Some(all) = &entry.snapshot().cold_starts {
                self.histogram(name, labels, &all.whole)?;
            }
        }
        let name = "wakegate_cold_start_phase_seconds";
        self.describe(name, "histogram", "Time that cold starts spent in each phase.");
        for (labels, entry) in self.detailed {
            let snapshot = entry.snapshot();
            let phases = snapshot.cold_starts.iter().flat_map(|all| &all.phases);
            for (phase, histogram) in PHASES.iter().zip(phases) {
                self.histogram(name, &format!(r#"{labels},phase="{phase}""#), histogram)?;
            }
        }
        Ok(())
    }

    /// The series by which a query tells whether the first value of another series is recent.
    fn series_history(&mut self, omitted: &[&Row]) -> fmt::Result {
        let help = "Time for which this replica has counted for the revision.";
        self.optional_series("wakegate_revision_age_seconds", help, self.rows, |entry| {
            let has_written = entry.snapshot().writes.iter().any(|count| *count > 0);
            let has_counts = has_written || entry.gate.metrics().total() > 0;
            has_counts.then(|| entry.created.elapsed().as_secs())
        })?;
        let help = "1 while the histograms of a sleeping revision are left out.";
        self.optional_series("wakegate_histograms_omitted", help, omitted.iter().copied(), |_| {
            Some(1)
        })
    }

    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        write_help_line(&mut self.text, name, None, None, help);
        write_type_line(&mut self.text, name, None, None, kind);
    }

    fn series<T: Display>(
        &mut self,
        name: &str,
        help: &str,
        value: fn(&RevisionEntry) -> T,
    ) -> fmt::Result {
        self.optional_series(name, help, self.rows, |entry| Some(value(entry)))
    }

    fn optional_series<'r, T: Display>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = &'r Row>,
        value: impl Fn(&RevisionEntry) -> Option<T>,
    ) -> fmt::Result {
        self.describe(name, kind_of(name), help);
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
        self.describe(name, "counter", help);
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
        self.describe(name, "histogram", help);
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
