//! Shows that the schedules come to what they are meant to cover.

use std::collections::BTreeMap;

/// How often each thing has happened.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<&'static str, usize>);

impl Tally {
    pub fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        for (what, count) in &other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    /// Schedules that never come to something show nothing about it.
    pub fn check_that_everything_happened(&self) {
        for what in [
            "a drain or last commit runs out of time",
            "a reload ends",
            "a repeat is suppressed",
            "a seek fails",
            "a stale owner writes a position",
            "a worker crashes",
            "an unclean leader election cut the log",
            "parked deliveries are taken over",
            "retention passed the sink",
            "steps with both readers on a partition",
        ] {
            assert!(self.0.get(what) >= Some(&3), "too seldom: {what}");
        }
    }
}
