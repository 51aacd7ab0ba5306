//! What the status page asks for each second: totals, and one page of the revisions that match its
//! filter. The response stays small however many there are.

use serde::Serialize;

use crate::status::{Problem, Replicas, RevisionDocument, RevisionSnapshot, StatusRegistry};

const PAGE: usize = 50;
/// Bounds the cost of a filter, each word of which is searched for in every revision.
const MAX_WORDS: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    version: &'static str,
    /// The totals cover all revisions, whatever the filter.
    totals: Totals,
    matching: usize,
    offset: usize,
    page_size: usize,
    /// Revisions with warnings come first, and then those that are awake.
    revisions: Vec<RevisionDocument>,
    /// Only the first page of the problems that match the filter is sent.
    problems: Vec<Problem>,
    matching_problems: usize,
    replicas: Option<Replicas>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    revisions: usize,
    awake: usize,
    with_warnings: usize,
    requests: u64,
    in_flight: u64,
    held: u64,
    desired: u64,
    ready: u64,
}

impl Overview {
    /// `query` may have `filter`, words that must all occur, and `offset`.
    pub fn of(statuses: &StatusRegistry, query: &str) -> Self {
        let given = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
        let filter = given("filter").map(|(_, text)| text.to_lowercase()).unwrap_or_default();
        let words: Vec<_> = filter.split_whitespace().take(MAX_WORDS).collect();
        let matches = |text: &dyn Fn() -> String| {
            words.is_empty() || {
                let text = text().to_lowercase();
                words.iter().all(|word| text.contains(word))
            }
        };

        let (mut totals, mut found) = (Totals::default(), Vec::new());
        for entry in statuses.entries() {
            let (held, in_flight) = entry.gate.counts();
            let snapshot = entry.snapshot();
            let (awake, no_warnings) =
                (snapshot.is_awake() || held > 0, snapshot.status.warnings.is_empty());
            totals.revisions += 1;
            totals.awake += usize::from(awake);
            totals.with_warnings += usize::from(!no_warnings);
            totals.requests += entry.gate.metrics().total();
            totals.in_flight += u64::from(in_flight);
            totals.held += u64::from(held);
            totals.desired += u64::from(snapshot.status.desired);
            totals.ready += u64::from(snapshot.status.ready);
            if matches(&|| revision_text(&snapshot)) {
                found.push(((no_warnings, !awake), entry.clone()));
            }
        }
        found.sort_by_key(|(rank, _)| *rank);
        let offset = given("offset").and_then(|(_, text)| text.parse().ok()).unwrap_or(0);
        let offset = offset.min(found.len().saturating_sub(1) / PAGE * PAGE);
        let page = found.iter().skip(offset).take(PAGE);

        let mut problems = statuses.problems();
        problems.retain(|problem| matches(&|| problem_text(problem)));
        let matching_problems = problems.len();
        problems.truncate(PAGE);
        Self {
            version: env!("CARGO_PKG_VERSION"),
            totals,
            matching: found.len(),
            offset,
            page_size: PAGE,
            revisions: page.map(|(_, entry)| RevisionDocument::of(entry)).collect(),
            problems,
            matching_problems,
            replicas: statuses.replicas(),
        }
    }
}

fn revision_text(RevisionSnapshot { id, status, .. }: &RevisionSnapshot) -> String {
    let warnings: Vec<_> = status.warnings.iter().map(ToString::to_string).collect();
    format!("{id} {} {}", status.reason, warnings.join(" "))
}

fn problem_text(Problem { namespace, app, message }: &Problem) -> String {
    let [namespace, app] = [namespace, app].map(|name| name.as_deref().unwrap_or_default());
    format!("{namespace}/{app} {message}")
}
