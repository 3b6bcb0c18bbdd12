//! What a sink calls. All workers share it.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::log::Id;

pub const TROUBLES: [Condition; 4] = [
    Condition::Down,
    Condition::Paused,
    Condition::Hung,
    Condition::Slow,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Condition {
    Healthy,
    /// It takes seconds over each call.
    Slow,
    /// It takes calls, and answers none.
    Hung,
    Down,
    Paused,
}

pub struct Receiver {
    pub condition: Condition,
    /// When it is healthy again by itself, if ever.
    pub recovers_at: Option<Instant>,
    pub received: FxHashSet<Id>,
}

impl Receiver {
    pub fn new() -> Self {
        Self {
            condition: Condition::Healthy,
            recovers_at: None,
            received: FxHashSet::default(),
        }
    }

    /// Whether a call that began so long ago has its answer.
    pub fn has_answered(&self, after: Duration) -> bool {
        match self.condition {
            Condition::Hung => false,
            Condition::Slow => after >= Duration::from_millis(1500),
            _ => !after.is_zero(),
        }
    }
}
