//! The deployment that a schedule runs: its topics, sinks and routes.

use fastrand::Rng;

use super::log::Id;

/// No two partitions have the same number, so that number is a partition's place in any list.
pub const TOPICS: [&str; 3] = ["events", "events", "activity"];

/// What stays the same throughout a schedule.
#[derive(Debug)]
pub struct Setup {
    pub seed: u64,
    pub workers: usize,
    pub sinks: usize,
    /// The jobs in each sink's window. Only in a large one is a sink ever stocked before it is full.
    pub window: usize,
    /// A sink that has parked this many takes no more records.
    pub most_parked: usize,
    /// Each sink's calls at once.
    pub concurrency: usize,
    pub keys: u64,
    /// The offsets from one record to the next. With many, a short log is long enough for sinks to be far apart.
    pub spacing: i64,
    /// Only some schedules have crashes and stale owners, so that the others show that nothing else repeats.
    pub has_crashes: bool,
    /// Only some have logs that lose records and routes that change, so that the others show that nothing else makes
    /// a sink forget the past.
    pub has_losses: bool,
}

impl Setup {
    pub fn random(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            seed,
            workers: 2,
            // A commit round has no room for all of 14.
            sinks: if seed % 20 == 19 {
                14
            } else {
                random.usize(1..=5)
            },
            window: random.choice([6, 6, 16, 44]).unwrap(),
            most_parked: random.choice([12, usize::MAX]).unwrap(),
            concurrency: 3,
            keys: random.choice([6, 50]).unwrap(),
            spacing: random.choice([1, 2000]).unwrap(),
            has_crashes: seed.is_multiple_of(3),
            has_losses: seed.is_multiple_of(2),
        }
    }

    pub fn calm(seed: u64, sinks: usize) -> Self {
        Self {
            seed,
            workers: 1,
            sinks,
            window: 100,
            most_parked: usize::MAX,
            concurrency: 3,
            keys: 50,
            spacing: 1,
            has_crashes: false,
            has_losses: false,
        }
    }

    pub fn reads(&self, sink: usize, partition: usize) -> bool {
        TOPICS[partition] == "events" || sink % 3 != 1
    }

    /// Each sink passes over a fifth of the events.
    pub fn routes_to(&self, sink: usize, partition: usize, original: Id) -> bool {
        self.reads(sink, partition) && original % 5 != sink % 5
    }

    pub fn suppresses(&self, sink: usize) -> bool {
        sink % 4 != 2
    }
}
