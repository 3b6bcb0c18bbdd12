//! How long to wait before trying again.

use std::time::Duration;

/// A receiver's slip must not silence a sink for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Waits that grow from `first` to `longest`.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// The wait after the first failure.
    pub first: Duration,
    /// No wait is longer, unless the receiver asks for that.
    pub longest: Duration,
}

impl Backoff {
    /// The wait after this many failures in a row. It doubles with each.
    pub fn after_failures(self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// The wait after failing for this long, for a caller that stores a time and no count.
    pub fn after_failing_for(self, age: Duration) -> Duration {
        (age / 2).clamp(self.first, self.longest)
    }

    /// The wait, or what the receiver asked for by `Retry-After` if that is longer, up to an hour.
    pub fn heeding(wait: Duration, retry_after: Option<Duration>) -> Duration {
        wait.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER))
    }
}
