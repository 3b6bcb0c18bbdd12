//! A rate limit that a sink's routes share with its other callers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Timers fire late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(10);
/// After a caller's turn, the routes have this long to take the next one.
const HEAD_START: Duration = Duration::from_millis(2);

/// Spaces turns evenly. Clones share their turns.
#[derive(Clone)]
pub enum Pace {
    /// Every turn has been free since this time.
    Unlimited(Instant),
    Limited(Arc<Mutex<Turns>>),
}

pub struct Turns {
    interval: Duration,
    next: Instant,
    routes_went_last: bool,
}

impl Turns {
    fn take(&mut self, now: Instant) {
        self.next = self.next.max(now.checked_sub(CATCH_UP).unwrap_or(now)) + self.interval;
    }
}

impl Pace {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        let Some(interval) = interval else {
            return Self::Unlimited(now);
        };
        Self::Limited(Arc::new(Mutex::new(Turns {
            interval,
            next: now,
            routes_went_last: false,
        })))
    }

    /// When the routes may next take a turn.
    pub fn next_turn(&self) -> Instant {
        match self {
            Self::Unlimited(since) => *since,
            Self::Limited(turns) => turns.lock().next,
        }
    }

    /// Takes a turn that has come, for a route.
    pub fn take(&self, now: Instant) {
        if let Self::Limited(turns) = self {
            let mut turns = turns.lock();
            turns.take(now);
            turns.routes_went_last = true;
        }
    }

    /// Returns a route's turn that sent nothing.
    pub fn give_back(&self) {
        if let Self::Limited(turns) = self {
            let mut turns = turns.lock();
            let interval = turns.interval;
            turns.next -= interval;
        }
    }

    /// Takes a turn for a lookup or another sink, or says when to ask again.
    ///
    /// Callers and routes alternate, so neither can starve the other. After a route, a caller takes the next turn
    /// early, and the one after that comes so much later.
    pub fn take_for_caller(&self, now: Instant) -> Result<(), Instant> {
        let Self::Limited(turns) = self else {
            return Ok(());
        };
        let mut turns = turns.lock();
        if !turns.routes_went_last && now < turns.next + HEAD_START {
            return Err(turns.next + HEAD_START);
        }
        turns.take(now);
        turns.routes_went_last = false;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_and_callers_that_always_wait_share_the_rate_evenly() {
        let start = Instant::now();
        let pace = Pace::new(Some(Duration::from_millis(100)), start);
        let mut routes = 0;
        let mut callers = 0;
        for now in (0..10_000).map(|millis| start + Duration::from_millis(millis)) {
            while pace.take_for_caller(now).is_ok() {
                callers += 1;
            }
            if pace.next_turn() <= now {
                pace.take(now);
                routes += 1;
            }
        }
        assert_eq!((routes, callers), (50, 50));
    }

    #[test]
    fn a_deliverys_own_lookup_does_not_wait_for_a_slow_rate() {
        let now = Instant::now();
        let minute = Duration::from_secs(60);
        let pace = Pace::new(Some(minute), now);
        pace.take(now);
        assert_eq!(pace.take_for_caller(now), Ok(()));
        assert_eq!(pace.next_turn(), now + 2 * minute);
        assert!(pace.take_for_caller(now).is_err());
    }
}
