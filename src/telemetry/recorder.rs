//! The recorder behind `metrics::counter!` and the other macros, which holds the process-wide series.
//!
//! The series of revisions are not registered here, because there may be 50,000 of them. They are
//! atomics in each gate, which `admin::metrics` reads at every scrape.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

const COUNTERS: &[(&str, &str)] = &[
    ("wakegate_unrouted_total", "Requests that reached no App."),
    (
        "wakegate_connection_panics_total",
        "Connections and streams that were ended by a bug in wakegate.",
    ),
    ("wakegate_api_calls_total", "Calls to the Kubernetes API server."),
    ("wakegate_watch_restarts_total", "Watches of the cluster that had to be started again."),
    ("wakegate_log_dropped_total", "Lines of the log that its reader did not take."),
    ("wakegate_process_output_dropped_total", "Lines of local processes that no reader took."),
    ("wakegate_access_log_dropped_total", "Lines of the access log that its reader did not take."),
    ("wakegate_spans_total", "Sampled spans that have ended."),
    ("wakegate_spans_exported_total", "Spans that were delivered."),
];

const GAUGES: &[(&str, &str)] = &[
    ("wakegate_connections", "Open client connections."),
    ("wakegate_held_bytes", "Memory taken by bodies, held or in transit, and by HTTP/2 streams."),
    ("wakegate_problems", "Files, Apps and certificates that are refused."),
    ("wakegate_work_queue_depth", "Revisions that are due and not yet reconciled."),
    ("wakegate_leader", "1 on the replica that leads."),
    ("wakegate_leader_heard", "1 while a leader is heard."),
    ("wakegate_replicas_unheard", "Replicas that this one leads and does not hear."),
    ("wakegate_build_info", "The running version."),
    ("process_resident_memory_bytes", "Resident memory."),
    ("process_open_fds", "Open file descriptors."),
    ("process_max_fds", "The limit on open file descriptors."),
];

const RECONCILE_DURATION: &str = "wakegate_reconcile_duration_seconds";
/// The bounds are in seconds, and start low because a reconcile usually takes microseconds.
const BUCKETS: &[f64] =
    &[5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.01, 0.1, 1.0];

/// How many histogram samples, of 16 bytes each, may wait to be sorted into their buckets.
const SAMPLES_PER_UPKEEP: usize = 1024;

static HANDLE: OnceLock<PrometheusHandle> = OnceLock::new();

/// Makes this the process's recorder. A metric's handle that was taken earlier records nothing.
pub fn install() -> Result<(), BuildError> {
    let recorder = PrometheusBuilder::new().set_buckets(BUCKETS)?.build_recorder();
    let handle = recorder.handle();
    if metrics::set_global_recorder(recorder).is_ok() {
        HANDLE.get_or_init(|| handle);
    }
    COUNTERS.iter().for_each(|&(name, help)| metrics::describe_counter!(name, help));
    GAUGES.iter().for_each(|&(name, help)| metrics::describe_gauge!(name, help));
    metrics::describe_histogram!(RECONCILE_DURATION, "Time that one reconcile of a revision took.");
    metrics::gauge!("wakegate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(())
}

/// Every recorded series, in Prometheus's text format.
pub fn render() -> String {
    let Some(handle) = HANDLE.get() else { return String::new() };
    // The exporter separates metrics by blank lines, which simple parsers take for samples.
    handle.render().replace("\n\n", "\n")
}

/// The exporter keeps every histogram sample until a scrape or its upkeep, which it expects to be
/// run on a timer. A timer would wake an idle process, so this runs it by the count of samples.
pub fn record_reconcile(took: Duration) {
    static SAMPLES: AtomicUsize = AtomicUsize::new(0);
    metrics::histogram!(RECONCILE_DURATION).record(took);
    if SAMPLES.fetch_add(1, Relaxed).is_multiple_of(SAMPLES_PER_UPKEEP)
        && let Some(handle) = HANDLE.get()
    {
        handle.run_upkeep();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::panics::child;

    #[test]
    fn samples_reach_their_buckets_whether_an_upkeep_or_a_scrape_drains_them() {
        let exited = child::run(|| {
            install().unwrap();
            (0..2500).for_each(|_| record_reconcile(Duration::from_micros(20)));
            let page = render();
            assert!(page.contains("_seconds_bucket{le=\"0.00001\"} 0\n"), "{page}");
            assert!(page.contains("_seconds_bucket{le=\"0.000025\"} 2500\n"), "{page}");
        });
        assert_eq!(exited.code, Some(0), "{}", exited.log);
    }

    #[test]
    fn the_manual_lists_every_series_with_its_type() {
        let histogram = &[(RECONCILE_DURATION, "")][..];
        for (kind, series) in [("counter", COUNTERS), ("gauge", GAUGES), ("histogram", histogram)] {
            for (name, _) in series {
                let row = format!("| `{name}` | {kind} |");
                assert!(include_str!("../../docs/metrics.md").contains(&row), "{row}");
            }
        }
    }
}
