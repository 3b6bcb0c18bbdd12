//! The checks. Each names its promise.

use std::fmt::Write;
use std::time::Duration;

use super::cluster::Stored;
use super::log::Id;
use super::outside::Outside;
use super::worker::Worker;
use super::world::World;
use crate::consumer::group::READERS;
use crate::kafka::Commit;

/// Enough for the longest wait between two probes or retries, and then for a backlog.
const LONGEST_WAIT: Duration = Duration::from_secs(90);

impl Outside {
    /// The sink's receiver is about to take this record.
    pub fn check_delivery(&self, sink: usize, id: Id) {
        let record = &self.cluster.records[id];
        let stored = &self.cluster.partitions[record.partition];
        let received = &self.receivers[sink].received;
        let place = || {
            format!(
                "sink {sink}, offset {} of {}",
                record.offset, stored.partition
            )
        };
        assert!(
            stored.may_repeat || !received.contains(&id),
            "a clean handover, a reload or an election repeats nothing: {}",
            place()
        );
        assert!(
            stored.may_repeat || stored.may_forget || self.is_owed(sink, id),
            "an event that is sent again is suppressed: {}",
            place()
        );

        let (earlier, rest) = stored.log.split_at(record.offset);
        let is_retained = rest.first().is_some_and(|entry| entry.id == Some(id));
        let mut earlier = earlier.iter().rev().filter_map(|entry| entry.id);
        let predecessor = earlier
            .find(|id| self.cluster.records[*id].key == record.key && self.is_owed(sink, *id));
        assert!(
            !is_retained || predecessor.is_none_or(|id| received.contains(&id)),
            "events with one key arrive in order: {}",
            place()
        );
    }

    fn is_owed(&self, sink: usize, id: Id) -> bool {
        let record = &self.cluster.records[id];
        let is_suppressed = record.original != id && self.setup.suppresses(sink);
        self.setup
            .routes_to(sink, record.partition, record.original)
            && !is_suppressed
    }

    /// The partitions that a sink reads.
    fn read_by(&self, sink: usize) -> impl Iterator<Item = &Stored> {
        let all = self.cluster.partitions.iter();
        all.filter(move |stored| self.setup.reads(sink, stored.partition.number as usize))
    }

    fn check_that_nothing_is_lost(&self, sink: usize, stored: &Stored) {
        for entry in &stored.log.entries {
            let Some(id) = entry.id.filter(|id| self.is_owed(sink, *id)) else {
                continue;
            };
            assert!(
                self.receivers[sink].received.contains(&id),
                "nothing that Kafka retains is lost: sink {sink}, offset {} of {}",
                entry.offset,
                stored.partition
            );
        }
    }
}

impl Worker {
    pub fn check_step(&self, outside: &mut Outside) {
        for reader in &self.readers {
            let unpolled = outside.now - reader.polled_at;
            assert!(
                self.is_leaving || unpolled < Duration::from_secs(3),
                "a stalled sink keeps no client from being served"
            );
        }
        // A sink that is full is noticed by the record that it is given next, on each reader of each partition.
        let most = outside.setup.window + READERS * outside.cluster.partitions.len();
        for scheduler in &self.schedulers {
            assert!(scheduler.jobs() <= most, "a backlog waits in Kafka");
        }
        for state in self.member.partitions() {
            if state.cursors.iter().all(Option::is_some) {
                outside
                    .tally
                    .count("steps with both readers on a partition");
            }
        }
    }

    pub fn check_that_readers_have_stopped(&self, outside: &Outside) {
        for (number, stored) in outside.cluster.partitions.iter().enumerate() {
            let is_held = self.member.partitions.get(&stored.partition).is_some();
            let is_fetched = self.readers.iter().any(|reader| reader.is_fetching(number));
            assert!(is_held || !is_fetched, "no fetch outlasts its assignment");
        }
    }
}

impl World {
    pub fn run_until(&mut self, promise: &str, is_kept: impl Fn(&Self) -> bool) {
        let deadline = self.outside.now + LONGEST_WAIT;
        while !is_kept(self) {
            assert!(self.outside.now < deadline, "{promise}");
            self.step();
        }
    }

    /// Whether the sink is committed to the end of each log, with nothing parked. It must then have every record.
    pub fn has_finished(&self, sink: usize) -> bool {
        let is_at_end = |stored: &Stored| {
            let bounds = stored.log.bounds();
            let rows = &stored.sinks[sink];
            let Some(commit) = &rows.position else {
                return false;
            };
            let checkpoint = commit.checkpoint();
            let is_committed = commit.offset == bounds.end && checkpoint.next == bounds.end;
            // A commit from before a cut can have the same offsets.
            let is_current = commit.leader_epoch == bounds.leader_epoch;
            // A row that a stale owner wrote is unknown to the owner. The next one repeats its delivery.
            let has_no_rows = rows.parked.is_empty() || stored.may_repeat;
            is_committed && is_current && checkpoint.parked == 0 && has_no_rows
        };
        if !self.outside.read_by(sink).all(is_at_end) {
            return false;
        }
        for stored in self.outside.read_by(sink) {
            self.outside.check_that_nothing_is_lost(sink, stored);
        }
        true
    }

    pub fn have_all_finished(&self) -> bool {
        (0..self.outside.setup.sinks).all(|sink| self.has_finished(sink))
    }

    /// Whether each partition is fetched by one reader, which all its sinks ride.
    pub fn are_all_attached(&self) -> bool {
        let mut attached = 0;
        for worker in &self.workers {
            if !worker.member.is_steady()
                || !worker.rebalances.is_empty()
                || worker.next_routes.is_some()
            {
                return false;
            }
            for state in worker.member.partitions() {
                let has_one_reader = state.cursors.iter().flatten().count() == 1;
                let has_all_sinks = state
                    .seats()
                    .all(|(sink, _)| state.cursor_of(sink).is_some());
                attached += usize::from(has_one_reader && has_all_sinks);
            }
        }
        attached == self.outside.cluster.partitions.len()
    }

    pub fn are_copies_current(&self) -> bool {
        let offset_of = |commit: &Option<Commit>| Some(commit.as_ref()?.offset);
        let partitions = self.outside.cluster.partitions.iter();
        let mut all = partitions.flat_map(|stored| &stored.sinks);
        all.all(|rows| offset_of(&rows.position) == offset_of(&rows.copy))
    }

    /// Of the records that are produced now, once all sinks have them.
    pub fn fetches_for_each_record(&mut self, produce: impl FnOnce(&mut Self)) -> f64 {
        self.run_until("every sink is attached", Self::are_all_attached);
        let fetched_before = self.outside.fetched;
        let produced_before = self.outside.cluster.records.len();
        produce(self);
        self.run_until("every sink keeps up", Self::have_all_finished);
        let fetched = self.outside.fetched - fetched_before;
        let produced = self.outside.cluster.records.len() - produced_before;
        fetched as f64 / produced as f64
    }

    /// How things stand, for whoever looks into a failure.
    pub fn describe(&self) -> String {
        let outside = &self.outside;
        let mut text = format!("after {:?} in {:?}\n", outside.elapsed(), outside.setup);
        for stored in &outside.cluster.partitions {
            let Stored {
                partition, owner, ..
            } = stored;
            writeln!(
                text,
                "{partition} of worker {owner:?}: {:?}",
                stored.log.bounds()
            )
            .unwrap();
            let state =
                owner.and_then(|owner| self.workers[owner].member.partitions.get(partition));
            for (sink, rows) in stored.sinks.iter().enumerate() {
                let condition = outside.receivers[sink].condition;
                let cursor = state.and_then(|state| state.cursor_of(sink));
                let rides_at = cursor.map(|cursor| cursor.past.position);
                let committed = rows.position.as_ref().map(|commit| commit.offset);
                let parked = rows.parked.keys();
                write!(text, "  sink {sink}: {condition:?}, rides at {rides_at:?}").unwrap();
                writeln!(text, ", committed {committed:?}, parked {parked:?}").unwrap();
            }
        }
        text
    }
}
