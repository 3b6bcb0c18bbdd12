//! A rate limit that a sink's routes share with its other callers, and a worker with the other workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Timers fire late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(10);
/// After a caller's turn, the routes have this long to take the next one.
const HEAD_START: Duration = Duration::from_millis(2);
/// How often a worker that has no share asks again.
const ASKING_INTERVAL: Duration = Duration::from_millis(10);
/// A worker keeps its share this long after it last needed a turn.
const LINGER: Duration = Duration::from_secs(1);

/// Spaces turns evenly. Clones share their turns.
#[derive(Clone)]
pub enum Pace {
    /// Every turn has been free since this time.
    Unlimited(Instant),
    Limited(Arc<Mutex<Turns>>),
}

/// Which of the deployment's turns are this worker's.
#[derive(Debug, Clone, Copy)]
pub enum Share {
    /// All of them. Nobody has told it of other workers.
    Whole,
    /// None, until the other workers know that it wants some.
    Nothing,
    /// Turns are numbered by the wall clock, and dealt out in rotation. So the workers' calls are evenly spaced too.
    Part {
        place: u32,
        workers: u32,
        /// The other workers may take the share over afterwards.
        until: Instant,
        /// The latest turn that another worker is known to have taken.
        others_last_turn: Option<Instant>,
    },
}

pub struct Turns {
    interval: Duration,
    share: Share,
    /// One of this worker's turns, from which the others follow. There is none if all turns are its own.
    anchor: Option<Instant>,
    /// The next turn comes no sooner.
    next: Instant,
    last_turn: Option<Instant>,
    wanted_until: Instant,
    routes_went_last: bool,
}

impl Turns {
    fn workers(&self) -> u32 {
        match self.share {
            Share::Part { workers, .. } => workers,
            Share::Whole | Share::Nothing => 1,
        }
    }

    /// The time between two of this worker's turns.
    fn period(&self) -> Duration {
        self.interval * self.workers()
    }

    fn has_share(&self, now: Instant) -> bool {
        match self.share {
            Share::Whole => true,
            Share::Nothing => false,
            Share::Part { until, .. } => now < until,
        }
    }

    /// The time of this worker's next turn, which may have just passed.
    fn due(&self, now: Instant) -> Instant {
        let ago = |time| now.checked_sub(time).unwrap_or(now);
        let Some(anchor) = self.anchor else {
            return self.next.max(ago(CATCH_UP));
        };
        // A turn that is missed does not come again for a whole period, so it may be taken a little late.
        let earliest = self.next.max(ago(CATCH_UP.max(self.interval / 2)));
        let period = self.period().as_nanos().max(1);
        match anchor.checked_duration_since(earliest) {
            Some(ahead) => earliest + Duration::from_nanos_u128(ahead.as_nanos() % period),
            None => {
                let behind = (earliest - anchor).as_nanos();
                anchor + Duration::from_nanos_u128(behind.next_multiple_of(period))
            }
        }
    }

    /// When to take a turn, or to ask again.
    fn ask(&mut self, now: Instant) -> Instant {
        let time = match self.has_share(now) {
            true => self.due(now),
            false => now + ASKING_INTERVAL,
        };
        self.wanted_until = time.max(now) + LINGER;
        time
    }

    fn take(&mut self, now: Instant) {
        let turn = self.due(now);
        self.last_turn = Some(turn);
        self.next = turn + self.interval;
    }
}

impl Pace {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        let Some(interval) = interval else {
            return Self::Unlimited(now);
        };
        Self::Limited(Arc::new(Mutex::new(Turns {
            interval,
            share: Share::Whole,
            anchor: None,
            next: now,
            last_turn: None,
            wanted_until: now,
            routes_went_last: false,
        })))
    }

    /// When the routes may next take a turn, or should ask again. Ask only for a delivery that waits.
    pub fn next_turn(&self, now: Instant) -> Instant {
        match self {
            Self::Unlimited(since) => *since,
            Self::Limited(turns) => turns.lock().ask(now),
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
            let period = turns.period();
            turns.next = turns.next.checked_sub(period).unwrap_or(turns.next);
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
        let turn = turns.ask(now);
        let may_go_early = turns.routes_went_last && turns.has_share(now);
        if !may_go_early && now < turn + HEAD_START {
            return Err(turn + HEAD_START);
        }
        turns.take(now);
        turns.routes_went_last = false;
        Ok(())
    }

    /// Whether a call waits for a turn, or has only just had one.
    pub fn is_wanted(&self, now: Instant) -> bool {
        matches!(self, Self::Limited(turns) if now < turns.lock().wanted_until)
    }

    pub fn last_turn(&self) -> Option<Instant> {
        match self {
            Self::Unlimited(_) => None,
            Self::Limited(turns) => turns.lock().last_turn,
        }
    }

    /// `wall_clock` is the time since 1970 at `now`.
    pub fn set_share(&self, share: Share, now: Instant, wall_clock: Duration) {
        let Self::Limited(turns) = self else { return };
        let mut turns = turns.lock();
        let before = std::mem::replace(&mut turns.share, share);
        let Share::Part {
            place,
            workers,
            others_last_turn,
            ..
        } = share
        else {
            return;
        };
        let is_same = matches!(before, Share::Part { place: p, workers: w, .. } if (p, w) == (place, workers));
        if let Some(turn) = others_last_turn {
            // In a steady rotation, that is exactly one interval before ours. A rounding error must not cost us a turn.
            let slack = if workers > 1 {
                turns.interval / 10
            } else {
                Duration::ZERO
            };
            turns.next = turns.next.max(turn + turns.interval - slack);
        }
        if is_same {
            return;
        }
        let period = turns.period().as_nanos().max(1);
        let into_rotation = Duration::from_nanos_u128(wall_clock.as_nanos() % period);
        let own_turn = now + turns.period() - into_rotation + turns.interval * place;
        turns.anchor = (workers > 1).then_some(own_turn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(100);

    fn part(place: u32, workers: u32, until: Instant) -> Share {
        Share::Part {
            place,
            workers,
            until,
            others_last_turn: None,
        }
    }

    #[test]
    fn routes_and_callers_that_always_wait_share_the_rate_evenly() {
        let start = Instant::now();
        let pace = Pace::new(Some(INTERVAL), start);
        let mut routes = 0;
        let mut callers = 0;
        for now in (0..10_000).map(|millis| start + Duration::from_millis(millis)) {
            while pace.take_for_caller(now).is_ok() {
                callers += 1;
            }
            if pace.next_turn(now) <= now {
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
        assert_eq!(pace.next_turn(now), now + 2 * minute);
        assert!(pace.take_for_caller(now).is_err());
    }

    #[test]
    fn three_workers_space_their_calls_as_one_would() {
        let start = Instant::now();
        let until = start + Duration::from_secs(60);
        let paces = [0, 1, 2].map(|place| {
            let pace = Pace::new(Some(INTERVAL), start);
            // Each hears of its share at another moment.
            let delay = Duration::from_millis(7) * place;
            let wall_clock = Duration::from_millis(1_800_000_000_030) + delay;
            pace.set_share(part(place, 3, until), start + delay, wall_clock);
            pace
        });
        let mut calls = Vec::new();
        for millis in 20..10_000 {
            let now = start + Duration::from_millis(millis);
            for pace in paces.iter().filter(|pace| pace.next_turn(now) <= now) {
                pace.take(now);
                calls.push(millis);
            }
        }
        assert_eq!(calls, (70..10_000).step_by(100).collect::<Vec<_>>());
    }

    #[test]
    fn a_worker_without_a_valid_share_takes_no_turn_and_says_that_it_wants_one() {
        let start = Instant::now();
        let later = start + Duration::from_secs(5);
        for share in [Share::Nothing, part(0, 1, later)] {
            let pace = Pace::new(Some(INTERVAL), start);
            pace.take(start);
            pace.set_share(share, start, Duration::ZERO);
            assert!(!pace.is_wanted(later));
            assert!(pace.next_turn(later) > later);
            assert!(pace.take_for_caller(later).is_err());
            assert!(pace.is_wanted(later));
        }
    }

    #[test]
    fn a_slow_rate_counts_the_turn_that_another_worker_took() {
        let now = Instant::now();
        let minute = Duration::from_secs(60);
        let pace = Pace::new(Some(minute), now);
        let share = Share::Part {
            place: 0,
            workers: 1,
            until: now + 2 * minute,
            others_last_turn: Some(now),
        };
        pace.set_share(share, now, Duration::ZERO);
        assert_eq!(pace.next_turn(now), now + minute);
    }
}
