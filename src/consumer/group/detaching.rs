//! Decides when a sink gets off its reader.
//!
//! A sink whose window is full holds its reader for a moment. If it is down or slow, and another sink is running out of
//! work, it gets off instead. It then waits until it has room, and `seating` finds it a reader again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{Partition, Past, Scheduler};

use super::member::Member;
use super::messages::Action;
use super::partitions::{PartitionState, READERS, Standing, Waiting};

/// A sink is slow if it holds a reader at this many ticks in a row, and finishes fewer jobs than that between them.
const SLOW_TICKS: u32 = 2;
const FEW_JOBS: u64 = 1000;

/// Getting off throws away what was fetched, so a full window that holds up nobody is waited for this long.
const PATIENCE: Duration = Duration::from_secs(1);
/// It is waited for only this long if its sink has nothing to do, and could work on other partitions.
const STARVED_PATIENCE: Duration = Duration::from_millis(100);

/// How many different pasts the waiting sinks of a partition keep in memory. Others read theirs again.
const KEPT_PASTS: usize = 2;

impl Member {
    pub(super) fn note_slow_sinks<T>(&mut self, schedulers: &[Scheduler<T>]) {
        for (sink, state) in self.sinks.iter_mut().enumerate() {
            let finished = schedulers[sink].finished_jobs();
            let is_quick = finished - state.finished_jobs_at_tick >= FEW_JOBS;
            state.finished_jobs_at_tick = finished;

            let mut holds = self.readers.iter().flat_map(|reader| &reader.holds);
            if !is_quick && holds.any(|hold| hold.sink == sink) {
                state.slow_ticks += 1;
            } else {
                state.slow_ticks = 0;
            }
            if is_quick {
                state.is_slow = false;
            } else if state.slow_ticks >= SLOW_TICKS {
                state.is_slow = true;
            }
        }
    }

    /// Whether a sink with a full window should get off at once, since another would wait long for it.
    ///
    /// One that has plenty to do loses nothing by waiting. So sinks that are equally slow stay on one reader.
    pub(super) fn is_in_the_way<T>(
        &self,
        sink: usize,
        reader: usize,
        schedulers: &[Scheduler<T>],
    ) -> bool {
        if !self.sinks[sink].is_slow && !schedulers[sink].is_down() {
            return false;
        }
        for state in self.partitions.iter() {
            for (other, seat) in state.seats() {
                let scheduler = &schedulers[other];
                let needs_reader = seat.waiting.is_some() || state.rider(reader, other).is_some();
                if other != sink
                    && needs_reader
                    && !scheduler.is_stocked()
                    && seat.has_room(scheduler)
                {
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn unseat_full_sinks<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        for reader in 0..READERS {
            for hold in self.readers[reader].holds.clone() {
                if !hold.is_full(schedulers) {
                    continue;
                }
                // The window may have been filled by the other reader, while this one was held.
                let since = *self.readers[reader].full_since.get_or_insert(now);
                let is_starved = schedulers[hold.sink].is_starved();
                let patience = if is_starved {
                    STARVED_PATIENCE
                } else {
                    PATIENCE
                };
                if now - since > patience || self.is_in_the_way(hold.sink, reader, schedulers) {
                    self.unseat_where_full(hold.sink, schedulers, now);
                }
            }
        }
    }

    /// Takes a sink off every partition for which its window is full.
    pub(super) fn unseat_where_full<T>(
        &mut self,
        sink: usize,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) {
        for partition in self.partitions.names() {
            let Some(assignment) = self.assignment(sink, &partition) else {
                continue;
            };
            if schedulers[sink].fullness(assignment) >= 1.0 {
                for reader in 0..READERS {
                    self.unseat(&partition, reader, |rider| rider == sink, schedulers, now);
                }
            }
        }
    }

    /// Takes all sinks off a partition, until it is readable again.
    pub(super) fn stop_reading<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        partition: &Partition,
        standing: Standing,
        now: Instant,
    ) {
        for reader in 0..READERS {
            self.unseat(partition, reader, |_| true, schedulers, now);
        }
        self.state_of(partition).standing = standing;
    }

    /// Takes the chosen sinks off a cursor, which stops if none is left.
    pub(super) fn unseat<T>(
        &mut self,
        partition: &Partition,
        reader: usize,
        is_chosen: impl Fn(usize) -> bool,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) {
        let state = self
            .partitions
            .get_mut(partition)
            .expect("the partition is held");
        let may_keep_past = state.kept_pasts() < KEPT_PASTS;
        let Some(cursor) = &mut state.cursors[reader] else {
            return;
        };
        let mut shared_past = None;
        for (sink, scheduler) in schedulers.iter_mut().enumerate() {
            let Some(rider) = cursor.riders[sink].take_if(|_| is_chosen(sink)) else {
                continue;
            };
            self.readers[reader].release(sink, rider.assignment);
            scheduler.advance(rider.assignment, cursor.past.position);

            let seat = state.seats[sink].as_mut().expect("a rider has a seat");
            let starting_at = |offset| Arc::new(Past::starting_at(offset, cursor.past.is_kept()));
            let past = if rider.suppresses_from.is_none() {
                starting_at(seat.read_position(scheduler))
            } else if may_keep_past && !scheduler.is_down() {
                shared_past
                    .get_or_insert_with(|| Arc::new(cursor.past.clone()))
                    .clone()
            } else {
                starting_at(cursor.past.start())
            };
            seat.waiting = Some(Waiting { past, since: now });
        }
        if cursor.riders.iter().all(Option::is_none) {
            state.cursors[reader] = None;
            self.actions
                .push_back(Action::Stop(reader, partition.clone()));
        }
    }
}

impl PartitionState {
    fn kept_pasts(&self) -> usize {
        let mut positions = Vec::new();
        for (_, seat) in self.seats() {
            if let Some(Waiting { past, .. }) = &seat.waiting
                && past.start() < past.position
                && !positions.contains(&past.position)
            {
                positions.push(past.position);
            }
        }
        positions.len()
    }
}
