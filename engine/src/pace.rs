//! A rate limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Timers fire late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(10);

/// Spaces turns evenly. Clones share their turns.
#[derive(Clone)]
pub enum Pace {
    /// Every turn has been free since this time.
    Unlimited(Instant),
    Limited {
        interval: Duration,
        next_turn: Arc<Mutex<Instant>>,
    },
}

impl Pace {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        match interval {
            Some(interval) => Self::Limited {
                interval,
                next_turn: Arc::new(Mutex::new(now)),
            },
            None => Self::Unlimited(now),
        }
    }

    pub fn next_turn(&self) -> Instant {
        match self {
            Self::Unlimited(since) => *since,
            Self::Limited { next_turn, .. } => *next_turn.lock(),
        }
    }

    /// Takes the next turn, and gives its time, which may be still to come.
    pub fn take(&self, now: Instant) -> Instant {
        let Self::Limited {
            interval,
            next_turn,
        } = self
        else {
            return now;
        };
        let mut next_turn = next_turn.lock();
        let turn = now.checked_sub(CATCH_UP).unwrap_or(now).max(*next_turn);
        *next_turn = turn + *interval;
        turn
    }

    /// Returns a turn that sent nothing.
    pub fn give_back(&self) {
        if let Self::Limited {
            interval,
            next_turn,
        } = self
        {
            *next_turn.lock() -= *interval;
        }
    }
}
