//! Decides whether to poll a reader, and whether a record is new.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eventfan_engine::{Partition, Scheduler};

use super::member::{Hold, Member};
use super::partitions::{ClientPosition, Cursor, Standing};
use crate::kafka::Bounds;

/// By this long after a seek, a client has dropped the position that it had before.
const SETTLING: Duration = Duration::from_secs(1);

/// A record as a reader has fetched it.
pub struct Fetched<'a> {
    pub reader: usize,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
}

impl Member {
    /// Whether to take the next record from this reader now.
    pub fn may_poll<T>(&mut self, reader: usize, schedulers: &[Scheduler<T>]) -> bool {
        let is_full = |hold: &Hold| hold.is_full(schedulers);
        let mut holds = std::mem::take(&mut self.readers[reader].holds);
        holds.retain(|hold| is_full(hold) || self.has_enough(hold.sink, schedulers));
        let state = &mut self.readers[reader];
        state.holds = holds;
        if state.holds.iter().any(is_full) {
            return false;
        }
        state.full_since = None;
        let must_poll = std::mem::take(&mut state.must_poll);
        must_poll || state.holds.is_empty()
    }

    /// Whether more records from this reader could do nothing but wait.
    pub fn is_held(&self, reader: usize) -> bool {
        !self.readers[reader].holds.is_empty()
    }

    /// Gives the record's partition and cursor if the record is to be admitted for the cursor's riders. Call
    /// [`on_admitted`](Self::on_admitted) after that.
    pub fn on_record<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        record: &Fetched,
        now: Instant,
    ) -> Option<(&Partition, &mut Cursor)> {
        let state = self.partitions.find(record.topic, record.partition)?;
        state.cursors[record.reader].as_ref()?;
        if record.leader_epoch > state.seen_epoch {
            // A new leader may have cut the log, so the record is fetched again once that is known.
            state.seen_epoch = record.leader_epoch;
            let partition = state.partition.clone();
            self.doubt(schedulers, &partition, now);
            return None;
        }
        let state = self.partitions.find(record.topic, record.partition)?;
        let cursor = state.cursors[record.reader].as_mut()?;
        // A recreated topic brings old offsets again. That shows in its vanished commit.
        if matches!(cursor.client_position, ClientPosition::AwaitsSeek)
            || record.offset < cursor.past.position
        {
            return None;
        }
        cursor.client_position = ClientPosition::Trusted;
        state.read_epoch = state.read_epoch.max(record.leader_epoch);
        Some((&state.partition, cursor))
    }

    /// The sinks that were `given` something may now have enough.
    pub fn on_admitted<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        record: &Fetched,
        given: &[usize],
        now: Instant,
    ) {
        let reader = record.reader;
        let Some(state) = self.partitions.find(record.topic, record.partition) else {
            return;
        };
        let Some(cursor) = &mut state.cursors[reader] else {
            return;
        };
        cursor.past.position = record.offset + 1;
        let with_two_cursors = state.cursors.iter().all(Option::is_some);
        let to_merge = with_two_cursors.then(|| state.partition.clone());
        for &sink in given {
            let state = self.partitions.find(record.topic, record.partition);
            if let Some(rider) = state.and_then(|state| state.rider(reader, sink)) {
                let assignment = rider.assignment;
                self.heed_window(reader, Hold { sink, assignment }, schedulers, now);
            }
        }
        if let Some(partition) = to_merge {
            self.merge_cursors(&partition);
        }
    }

    /// A reader has asked for an offset that the broker does not have, and does not say of which partition.
    pub fn on_offset_out_of_range<T>(
        &mut self,
        reader: usize,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) {
        for partition in self.partitions.names() {
            if self.state_of(&partition).cursors[reader].is_some() {
                self.doubt(schedulers, &partition, now);
            }
        }
    }

    /// What the partitions hold. A log that is cut and then stays quiet brings no record to tell of its new leader.
    pub fn on_bounds<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        bounds: &BTreeMap<Partition, Bounds>,
        now: Instant,
    ) {
        for (partition, bounds) in bounds {
            let Some(state) = self.partitions.get_mut(partition) else {
                continue;
            };
            state.seen_end = bounds.end;
            if bounds.leader_epoch > state.seen_epoch {
                state.seen_epoch = bounds.leader_epoch;
                self.doubt(schedulers, partition, now);
            }
        }
    }

    /// Where a reader stands. Transaction markers and aborted records take offsets but never arrive, and would
    /// otherwise show as lag for ever.
    pub fn on_position(&mut self, reader: usize, partition: &Partition, position: Option<i64>) {
        let Some(state) = self.partitions.get_mut(partition) else {
            return;
        };
        let Some(cursor) = &mut state.cursors[reader] else {
            return;
        };
        match cursor.client_position {
            ClientPosition::AwaitsSeek => return,
            ClientPosition::Stale(old) if old == position => return,
            _ => cursor.client_position = ClientPosition::Trusted,
        }
        if let Some(position) = position
            && position > cursor.past.position
        {
            cursor.past.position = position;
            self.merge_cursors(partition);
        }
    }

    /// A `Fetch` has worked. The reader has fetched nothing yet, but may report an older `position`.
    pub fn on_fetch_began(&mut self, reader: usize, partition: &Partition, position: Option<i64>) {
        if let Some(state) = self.partitions.get_mut(partition)
            && let Some(cursor) = &mut state.cursors[reader]
        {
            cursor.client_position = ClientPosition::Stale(position);
        }
    }

    /// A client that still reports its old position has come there again, past nothing but markers.
    ///
    /// Only time tells that. Reports can follow each other at once, and trusting an old one would pass over records.
    pub(super) fn trust_settled_clients(&mut self, now: Instant) {
        for state in self.partitions.iter_mut() {
            for cursor in state.cursors.iter_mut().flatten() {
                let is_stale = matches!(cursor.client_position, ClientPosition::Stale(_));
                if is_stale && now - cursor.began > SETTLING {
                    cursor.client_position = ClientPosition::Trusted;
                }
            }
        }
    }

    /// Reads no more of a partition until it has been surveyed.
    pub(super) fn doubt<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        partition: &Partition,
        now: Instant,
    ) {
        if self.state_of(partition).standing != Standing::Leaving {
            self.stop_reading(schedulers, partition, Standing::InDoubt, now);
            self.has_doubts = true;
        }
    }

    /// A sink that has just been given something holds its reader or gets off it, if it wants no more.
    fn heed_window<T>(
        &mut self,
        reader: usize,
        hold: Hold,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) {
        if hold.is_full(schedulers) {
            // The question goes through all seats, so it is spared if another sink has stopped the reader anyway.
            let is_stopped = self.readers[reader].full_since.is_some();
            if !is_stopped && self.is_in_the_way(hold.sink, reader, schedulers) {
                self.unseat_where_full(hold.sink, schedulers, now);
                return;
            }
            self.readers[reader].full_since.get_or_insert(now);
        } else if !self.has_enough(hold.sink, schedulers) {
            return;
        }
        let holds = &mut self.readers[reader].holds;
        if !holds.contains(&hold) {
            holds.push(hold);
        }
    }

    /// Whether a sink would rather not be given more yet. A slow one among others takes all that it can instead.
    fn has_enough<T>(&self, sink: usize, schedulers: &[Scheduler<T>]) -> bool {
        schedulers[sink].is_stocked() && !(self.sinks[sink].is_slow && self.sinks.len() > 1)
    }
}
