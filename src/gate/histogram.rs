//! Counts durations in fixed buckets, without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FINITE_BUCKETS: usize = 15;

/// The upper bounds of a histogram's buckets, in microseconds.
pub type Bounds = [u64; FINITE_BUCKETS];

/// The last bound is the default hold timeout.
const REQUEST_BOUNDS: Bounds = [
    1_000,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    120_000_000,
    600_000_000,
];

pub struct Histogram {
    bounds: &'static Bounds,
    buckets: [AtomicU64; FINITE_BUCKETS + 1],
    micros: AtomicU64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self::new(&REQUEST_BOUNDS)
    }
}

impl Histogram {
    pub fn new(bounds: &'static Bounds) -> Self {
        Self { bounds, buckets: Default::default(), micros: AtomicU64::new(0) }
    }

    pub fn record(&self, span: Duration) {
        let micros = span.as_micros() as u64;
        let bucket = self.bounds.iter().take_while(|bound| micros > **bound).count();
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }

    pub(super) fn reset(&self) {
        self.buckets.iter().chain([&self.micros]).for_each(|count| count.store(0, Relaxed));
    }

    /// Returns each upper bound in seconds, with the count up to it. The last bound is infinite.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = self.bounds.iter().map(|bound| *bound as f64 / 1e6).chain([f64::INFINITY]);
        bounds.zip(self.buckets.iter().scan(0, |total, bucket| {
            *total += bucket.load(Relaxed);
            Some(*total)
        }))
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }
}
