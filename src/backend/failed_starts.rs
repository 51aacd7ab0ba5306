//! When a start has outlived those that failed, and is worth holding requests for again.

use std::time::Duration;

/// The same fault does not take exactly as long each time, least of all on a busy machine.
const MARGIN: Duration = Duration::from_millis(500);

/// How long the failed starts of a program ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailedStarts {
    longest: Duration,
}

impl FailedStarts {
    pub fn with(self, lifetime: Duration) -> Self {
        Self { longest: self.longest.max(lifetime) }
    }

    /// The age from which a start is unlikely to be failing in the same way.
    pub fn outlived_after(self) -> Duration {
        self.longest + self.longest / 4 + MARGIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_must_clearly_outlive_the_longest_that_failed() {
        let failed = [2, 40, 3].map(Duration::from_secs).into_iter();
        let failed = failed.fold(FailedStarts::default(), FailedStarts::with);
        assert_eq!(failed.outlived_after(), Duration::from_millis(50_500));
    }
}
