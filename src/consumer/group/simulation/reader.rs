//! A Kafka client that fetches. It is like librdkafka in when it reports which position.

use std::time::{Duration, Instant};

use super::log::Entry;
use super::outside::Outside;
use super::setup::TOPICS;

pub struct Reader {
    /// By partition.
    fetchers: [Fetcher; TOPICS.len()],
    /// The partition whose batch it is handing over.
    current: usize,
    pub polled_at: Instant,
}

#[derive(Default)]
struct Fetcher {
    /// There is none unless the partition is assigned.
    next: Option<Next>,
    /// It lags until something has been fetched.
    reported: Option<i64>,
    /// After a stop, the old position is still reported until then.
    forgets_at: Option<Instant>,
}

struct Next {
    offset: i64,
    /// The broker's first answer takes until then.
    arrives_at: Instant,
}

pub enum Polled {
    Nothing,
    /// Of the partition with this number.
    Entry(usize, Entry),
    OutOfRange,
}

impl Reader {
    pub fn new(now: Instant) -> Self {
        Self {
            fetchers: Default::default(),
            current: 0,
            polled_at: now,
        }
    }

    pub fn fetch(&mut self, partition: usize, offset: i64, outside: &mut Outside) {
        assert!(
            !self.is_fetching(partition),
            "a reader is stopped before it is sent elsewhere"
        );
        let arrives_at = outside.within(Duration::from_millis(300));
        self.fetchers[partition].next = Some(Next { offset, arrives_at });
    }

    pub fn stop(&mut self, partition: usize, outside: &mut Outside) {
        let fetcher = &mut self.fetchers[partition];
        fetcher.next = None;
        let time = outside.within(Duration::from_millis(300));
        fetcher.forgets_at.get_or_insert(time);
    }

    pub fn is_fetching(&self, partition: usize) -> bool {
        self.fetchers[partition].next.is_some()
    }

    pub fn position(&self, partition: usize, now: Instant) -> Option<i64> {
        let fetcher = &self.fetchers[partition];
        let is_forgotten = fetcher.forgets_at.is_some_and(|time| time <= now);
        fetcher.reported.filter(|_| !is_forgotten)
    }

    pub fn poll(&mut self, outside: &mut Outside) -> Polled {
        self.polled_at = outside.now;
        if outside.one_in(outside.setup.window as u32 / 2) {
            self.current = outside.any_partition();
        }
        for partition in (self.current..TOPICS.len()).chain(0..self.current) {
            let fetcher = &mut self.fetchers[partition];
            let Some(next) = &mut fetcher.next else {
                continue;
            };
            if outside.now < next.arrives_at {
                continue;
            }
            let log = &outside.cluster.partitions[partition].log;
            let bounds = log.bounds();
            if next.offset < bounds.start || next.offset > bounds.end {
                return Polled::OutOfRange;
            }
            if let (_, [entry, ..]) = log.split_at(next.offset) {
                next.offset = entry.offset + 1;
                fetcher.reported = Some(next.offset);
                fetcher.forgets_at = None;
                return Polled::Entry(partition, *entry);
            }
        }
        Polled::Nothing
    }
}
