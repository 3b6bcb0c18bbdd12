//! Decides whether to poll a reader, and whether a record is new.

use std::collections::BTreeMap;
use std::time::Instant;

use eventfan_engine::{Partition, Scheduler};

use super::member::{Hold, Member};
use super::partitions::{ClientPosition, Cursor, Standing};
use crate::kafka::Bounds;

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
        let is_full = |hold: &Hold| schedulers[hold.sink].fullness(hold.assignment) >= 1.0;
        let mut holds = std::mem::take(&mut self.readers[reader].holds);
        holds.retain(|hold| is_full(hold) || self.has_enough(hold.sink, schedulers));
        let state = &mut self.readers[reader];
        state.holds = holds;
        if state.holds.iter().any(is_full) {
            return false;
        }
        state.full_since = None;
        std::mem::take(&mut state.must_poll) || state.holds.is_empty()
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
        let has_met = state
            .move_cursor(reader, record.offset + 1)
            .then(|| state.partition.clone());
        for &sink in given {
            let state = self.partitions.find(record.topic, record.partition);
            let Some(rider) = state.and_then(|state| state.cursors[reader].as_ref()?.riders[sink])
            else {
                continue;
            };
            let hold = Hold {
                sink,
                assignment: rider.assignment,
            };
            let is_full = schedulers[sink].fullness(hold.assignment) >= 1.0;
            if is_full && self.is_in_the_way(sink, reader, schedulers) {
                self.unseat_where_full(sink, schedulers, now);
            } else if is_full || self.has_enough(sink, schedulers) {
                let state = &mut self.readers[reader];
                if is_full {
                    state.full_since.get_or_insert(now);
                }
                if !state.holds.contains(&hold) {
                    state.holds.push(hold);
                }
            }
        }
        if let Some(partition) = has_met {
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
        cursor.client_position = match cursor.client_position {
            ClientPosition::AwaitsSeek => return,
            ClientPosition::Stale(old) if old == position => ClientPosition::StaleOnce,
            _ => ClientPosition::Trusted,
        };
        let is_trusted = matches!(cursor.client_position, ClientPosition::Trusted);
        if let Some(position) =
            position.filter(|position| is_trusted && *position > cursor.past.position)
            && state.move_cursor(reader, position)
        {
            self.merge_cursors(partition);
        }
    }

    /// A `Fetch` has worked. The reader has fetched nothing yet, but may report an older `position`.
    pub fn on_fetch_began(&mut self, reader: usize, partition: &Partition, position: Option<i64>) {
        if let Some(cursor) = self
            .partitions
            .get_mut(partition)
            .and_then(|state| state.cursors[reader].as_mut())
        {
            cursor.client_position = ClientPosition::Stale(position);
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

    /// Whether a sink would rather not be given more yet. A slow one among others takes all that it can instead.
    fn has_enough<T>(&self, sink: usize, schedulers: &[Scheduler<T>]) -> bool {
        schedulers[sink].is_stocked() && !(self.sinks[sink].is_slow && self.sinks.len() > 1)
    }
}
