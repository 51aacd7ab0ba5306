//! No gap in Prometheus's data may look like an event. promtool runs every alert and every query
//! that counts events over a real replica's series, whose values stand still.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::prometheus::{expand, panels};
use crate::support::{App, Pod, Wakegate, until};

const AGE: &str = "wakegate_revision_age_seconds";
const OMITTED: &str =
    r#"wakegate_histograms_omitted{namespace="default",app="shop",revision="v1"}"#;

/// Gives the samples of a series, one a minute, with `V` for its value.
type History = fn(series: &str) -> &'static str;

const HISTORIES: [(&str, History); 7] = [
    ("a new Prometheus", |_| "_x20 Vx70"),
    ("a failed scrape", |_| "Vx15 stale Vx74"),
    ("a missed scrape", |_| "Vx15 _ Vx74"),
    ("a Prometheus that was down", |_| "Vx15 _x20 Vx55"),
    ("a restart of the replica", |series| match series {
        _ if series.starts_with(AGE) => "Vx15 stale",
        _ if is_histogram(series) || series.contains("_total{") => "Vx15 stale",
        _ => "Vx15 stale 0x74",
    }),
    ("a revision under a new name", |series| match series.contains("revision=") {
        true => "_x20 Vx70",
        false => "Vx90",
    }),
    ("histograms that are left out and return", |series| match series {
        OMITTED => "_x6 Vx64 stale",
        _ if is_histogram(series) && series.contains(r#"app="shop""#) => "Vx5 stale _x64 Vx20",
        _ => "Vx90",
    }),
];

fn is_histogram(series: &str) -> bool {
    ["_bucket{", "_sum{", "_count{"].iter().any(|suffix| series.contains(suffix))
}

/// The page of a replica that has had a cold start and has lost a request.
async fn page_with_old_events() -> String {
    let closed = Pod::closed();
    let stuck = App::endpoints("stuck", [&closed]).set("hold.timeout", "10ms");
    let gate = Wakegate::start(format!("{stuck}{}", App::sample("shop", &[]))).await;
    for (app, status, outcome) in [("shop", 200, "2xx"), ("stuck", 504, "hold_timeout")] {
        assert_eq!(gate.get(app, "/").await.status, status);
        gate.wait_for_outcomes(app, outcome, 1).await;
    }
    let cold_starts = "wakegate_cold_start_duration_seconds_count";
    until("the count", async || gate.metric(cold_starts, &[]).await == 1.0).await;
    gate.admin("/metrics").await.ok().text()
}

fn input_series(page: &str, history: History) -> Vec<Value> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap()).chain([(OMITTED, "1")]);
    let input = |(series, value): (&str, &str)| {
        let values = history(series);
        if series == OMITTED && values == history(AGE) {
            return None;
        }
        let value = if series.starts_with(AGE) { "86400" } else { value };
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let series = format!(r#"{name}{{job="wakegate",instance="a",{labels}"#);
        Some(json!({"series": series, "values": values.replace('V', value)}))
    };
    samples.filter_map(input).collect()
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn a_gap_in_the_data_causes_no_alert_and_no_spike() {
    let page = page_with_old_events().await;
    let counts_events = |query: &String| query.contains("increase(") || query.contains("rate(");
    let queries = panels().into_iter().map(|(_, query)| query).filter(counts_events);
    let mut silent: Vec<_> = queries.map(|query| expand(&query, "4m")).collect();
    // The App `stuck` really has no ready pod. promtool also runs the rules while Prometheus is down.
    let alerts = r#"ALERTS{alertstate="firing",alertname!="WakegateRevisionNotReady"}"#;
    silent.push(format!("{alerts} unless on () absent_over_time(wakegate_build_info[4m])"));
    let expectations: Vec<_> = silent
        .iter()
        .map(|query| format!("max_over_time((({query}) > 0)[90m:1m])"))
        .map(|expr| json!({"expr": expr, "eval_time": "90m", "exp_samples": []}))
        .collect();
    let tests = HISTORIES.map(|(name, history)| {
        let input = input_series(&page, history);
        json!({"name": name, "interval": "1m", "input_series": input, "promql_expr_test": expectations})
    });

    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/wakegate/files/alerts.yaml");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"rule_files": [rules], "tests": tests}).to_string()).unwrap();
    let output = Command::new("promtool").args(["test", "rules"]).arg(file.path()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
