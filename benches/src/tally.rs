//! Which events have reached a receiver, and when.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use parking_lot::Mutex;

use crate::events::{DIGITS, Feed, MARK};

static MARKS: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));

#[derive(Default)]
pub struct Tally {
    arrivals: Mutex<Arrivals>,
    pub connections: AtomicU64,
}

#[derive(Default)]
struct Arrivals {
    /// By event number; repeats leave it unchanged.
    first: Vec<Option<Instant>>,
    distinct: u64,
    repeats: u64,
}

/// The numbers of the events that `body` holds.
pub fn numbers_in(body: &[u8]) -> impl Iterator<Item = usize> {
    MARKS.find_iter(body).filter_map(|at| {
        let digits = body.get(at + MARK.len()..)?.get(..DIGITS)?;
        str::from_utf8(digits).ok()?.parse().ok()
    })
}

impl Tally {
    /// Notes each event that `body` holds.
    pub fn note(&self, body: &[u8]) {
        let mut arrivals = self.arrivals.lock();
        let now = Instant::now();
        for number in numbers_in(body) {
            if arrivals.first.len() <= number {
                arrivals.first.resize(number + 1, None);
            }
            if arrivals.first[number].is_none() {
                arrivals.first[number] = Some(now);
                arrivals.distinct += 1;
            } else {
                arrivals.repeats += 1;
            }
        }
    }

    pub fn distinct(&self) -> u64 {
        self.arrivals.lock().distinct
    }

    pub fn repeats(&self) -> u64 {
        self.arrivals.lock().repeats
    }

    pub fn clear(&self) {
        *self.arrivals.lock() = Arrivals::default();
    }

    pub fn arrival(&self, number: u64) -> Option<Instant> {
        *self.arrivals.lock().first.get(number as usize)?
    }

    /// Checks that, of the first `events`, exactly those that match `pattern` arrived.
    pub fn check_complete(&self, feed: &Feed, pattern: &str, events: u64) -> Result<()> {
        for number in 0..events {
            let wanted = feed.matches(pattern, number);
            let arrived = self.arrival(number).is_some();
            ensure!(
                wanted == arrived,
                "event {number}: wanted {wanted}, arrived {arrived}"
            );
        }
        Ok(())
    }

    /// Checks that no event overtook an earlier one of its key.
    pub fn check_order(&self, feed: &Feed) -> Result<()> {
        let mut latest = HashMap::new();
        for (number, arrival) in (0..)
            .zip(&self.arrivals.lock().first)
            .filter(|(_, arrival)| arrival.is_some())
        {
            let earlier = latest.insert(feed.key(number), arrival);
            ensure!(
                earlier <= Some(arrival),
                "event {number} overtook an earlier event of its key"
            );
        }
        Ok(())
    }
}
