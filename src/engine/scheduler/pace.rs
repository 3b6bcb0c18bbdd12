//! A rate limit.

use std::time::{Duration, Instant};

/// Timers fire late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(10);

/// Spaces turns evenly.
pub struct Pace {
    interval: Duration,
    next_turn: Instant,
}

impl Pace {
    /// With no interval, there is no limit.
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        Self { interval: interval.unwrap_or_default(), next_turn: now }
    }

    pub fn next_turn(&self) -> Instant {
        self.next_turn
    }

    /// Takes a turn that has come.
    pub fn take(&mut self, now: Instant) {
        self.next_turn = self.next_turn.max(now.checked_sub(CATCH_UP).unwrap_or(now)) + self.interval;
    }

    /// Returns a turn that sent nothing.
    pub fn give_back(&mut self) {
        self.next_turn -= self.interval;
    }
}
