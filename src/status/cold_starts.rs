//! Where the time of a revision's cold starts has gone.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::gate::{Bounds, Histogram};

/// Each phase begins where the one before it ends.
pub const PHASES: [&str; 4] = ["scale_write", "pod_address", "ready", "release"];

/// The bounds are in microseconds. A write takes about a millisecond, and an image pull minutes.
const BOUNDS: Bounds = [
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    15_000_000,
    60_000_000,
    600_000_000,
];

/// This is allocated at a revision's first cold start.
pub struct ColdStarts {
    pub whole: Histogram,
    pub phases: [Histogram; PHASES.len()],
    pub last: Option<ColdStart>,
}

/// One cold start, as `/status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ColdStart {
    /// When it ended, in RFC 3339.
    pub time: String,
    pub scale_write_seconds: f64,
    pub pod_address_seconds: f64,
    pub ready_seconds: f64,
    pub release_seconds: f64,
}

impl Default for ColdStarts {
    fn default() -> Self {
        let phases = PHASES.map(|_| Histogram::new(&BOUNDS));
        Self { whole: Histogram::default(), phases, last: None }
    }
}

impl ColdStarts {
    pub fn record(&mut self, phases: [Duration; PHASES.len()]) {
        self.whole.record(phases.iter().sum());
        self.phases.iter().zip(phases).for_each(|(histogram, span)| histogram.record(span));
        let [scale_write_seconds, pod_address_seconds, ready_seconds, release_seconds] =
            phases.map(|span| span.as_secs_f64());
        self.last = Some(ColdStart {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            scale_write_seconds,
            pod_address_seconds,
            ready_seconds,
            release_seconds,
        });
    }
}
