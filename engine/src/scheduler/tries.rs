//! What is known of one delivery's attempts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// It is stored with a parked delivery, so a restart does not renew the budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    pub attempts: u32,
    /// How much of `retry_for` it has used.
    pub spent_ms: u64,
    /// It has failed again after the sink took something else, so the fault is not the sink's.
    pub is_own_fault: bool,
    /// It has failed after a success with its budget spent. One more success shows that this was no outage.
    pub is_accused: bool,
    /// Its last failure was one that does not count, such as a 429. Neither does the wait after that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_excused: bool,
    /// It means nothing to another worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Moment>,
}

/// A point in the life of one sink on one worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    /// The budget clock, which stands while the sink is down or paused.
    pub clock_ms: u64,
    /// How many calls had begun.
    pub calls: u64,
}

impl Tries {
    /// Whether the next attempt counts against the share that retries get.
    pub fn is_retry(&self) -> bool {
        self.attempts > 0 || self.is_own_fault
    }

    pub fn has_spent(&self, budget: Duration) -> bool {
        Duration::from_millis(self.spent_ms) >= budget
    }

    /// What the next delivery of a key starts with, when this one is given up. Otherwise each would take `retry_for`.
    pub fn for_successor(&self) -> Self {
        Self {
            attempts: 0,
            is_own_fault: true,
            is_accused: false,
            ..*self
        }
    }
}
