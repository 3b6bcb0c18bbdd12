//! Finds a reader for each sink that waits.
//!
//! All sinks that keep up ride one reader, so a record is fetched and decoded once. A sink that waits and has room joins
//! a reader that is a little behind it, or gets the other reader, which it shares with sinks near the same place. When
//! one reader catches up with the other, their riders are together again.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{Offsets, Partition, Past, Rider, Scheduler};

use super::member::Member;
use super::messages::Action;
use super::partitions::{ClientPosition, Cursor, PartitionState, READERS, Standing};

/// A sink with nothing to do takes whatever room it has after this long. With only the first free place, it would get
/// off again at once.
const STARVED_WAIT: Duration = Duration::from_secs(1);
/// When sinks lag at more places than there are readers, each place gets the hindmost reader for this long.
const TURN: Duration = Duration::from_secs(2);

/// Sinks that are this many offsets apart set out together.
const NEAR: i64 = 30_000;
/// A sink joins a reader that is no further behind it than this. That leaves room for reading the past again.
const REACH: i64 = 3 * NEAR;

impl Member {
    pub(super) fn seat_waiting_sinks<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        let mut fetches: [Offsets; READERS] = Default::default();
        for partition in self.partitions.names() {
            if self.state_of(&partition).standing != Standing::Readable {
                continue;
            }
            // A cursor can begin where the other stands. On a quiet partition neither would move, and so free a reader.
            self.merge_cursors(&partition);
            let mut sinks = self.state_of(&partition).sinks_to_seat(schedulers, now);
            loop {
                let state = self.state_of(&partition);
                sinks.retain(|sink| !state.board(*sink, &schedulers[*sink]));
                let Some(past) = state.past_for(&sinks, schedulers) else {
                    break;
                };
                let Some(reader) = self.free_reader(&partition, sinks[0], schedulers, now) else {
                    break;
                };
                fetches[reader].insert(partition.clone(), past.position);
                self.state_of(&partition).cursors[reader] = Some(Cursor {
                    past: Past::clone(&past),
                    riders: vec![None; schedulers.len()],
                    began: now,
                    client_position: ClientPosition::AwaitsSeek,
                });
            }
        }
        for (reader, positions) in fetches.into_iter().enumerate() {
            if !positions.is_empty() {
                self.actions.push_back(Action::Fetch(reader, positions));
            }
        }
    }

    /// Moves the second reader's riders to the first, if both stand at one place. Anywhere else, some riders would
    /// miss records or lose their past.
    pub(super) fn merge_cursors(&mut self, partition: &Partition) {
        let state = self
            .partitions
            .get_mut(partition)
            .expect("the partition is held");
        let [Some(first), second] = &mut state.cursors else {
            return;
        };
        let Some(second) = second.take_if(|second| second.past.position == first.past.position)
        else {
            return;
        };
        for (sink, rider) in second.riders.into_iter().enumerate() {
            if let Some(rider) = rider {
                first.riders[sink] = Some(rider);
                self.readers[1].release(sink, rider.assignment);
            }
        }
        if second.past.start() < first.past.start() {
            first.past = second.past;
        }
        self.actions.push_back(Action::Stop(1, partition.clone()));
    }

    /// A reader for this sink that has no cursor on the partition, or that can now be made to give its own up.
    fn free_reader<T>(
        &mut self,
        partition: &Partition,
        sink: usize,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) -> Option<usize> {
        let state = self.partitions.get(partition)?;
        let free = (0..READERS).filter(|reader| state.cursors[*reader].is_none());
        // One client fetches all its partitions into one queue, so a sink that holds it holds them all.
        if let Some(reader) = free.min_by_key(|reader| self.has_rider_of_other_pace(*reader, sink))
        {
            return Some(reader);
        }
        let reader = state.reader_to_take_over(now)?;
        self.unseat(partition, reader, |_| true, schedulers, now);
        Some(reader)
    }

    fn has_rider_of_other_pace(&self, reader: usize, sink: usize) -> bool {
        let is_slow = self.sinks[sink].is_slow;
        let mut others =
            (0..self.sinks.len()).filter(|other| self.sinks[*other].is_slow != is_slow);
        others.any(|other| {
            self.partitions
                .iter()
                .any(|state| state.rider(reader, other).is_some())
        })
    }
}

impl PartitionState {
    /// The sinks that wait and have room: those that have waited longest first, and then those furthest ahead.
    fn sinks_to_seat<T>(&self, schedulers: &[Scheduler<T>], now: Instant) -> Vec<usize> {
        let mut sinks = Vec::new();
        for (sink, seat) in self.seats() {
            let Some(waiting) = &seat.waiting else {
                continue;
            };
            let scheduler = &schedulers[sink];
            let is_full = scheduler.fullness(seat.assignment) >= 1.0;
            let is_needy = scheduler.is_starved() && now - waiting.since > STARVED_WAIT;
            if seat.has_room(scheduler) || (is_needy && !is_full) {
                sinks.push((waiting.since, Reverse(seat.read_position(scheduler)), sink));
            }
        }
        sinks.sort();
        sinks.into_iter().map(|(_, _, sink)| sink).collect()
    }

    /// Seats a waiting sink if some cursor is a little behind it, and knows the past that it needs.
    fn board<T>(&mut self, sink: usize, scheduler: &Scheduler<T>) -> bool {
        let seat = self.seats[sink]
            .as_mut()
            .expect("the sink reads this topic");
        let waiting = seat.waiting.as_ref().expect("the sink waits");
        let from = seat.read_position(scheduler);
        let suppresses_from = seat.suppresses_from.map(|start| start.offset);
        let needed_past =
            suppresses_from.map_or(i64::MAX, |offset| offset.max(waiting.past.start()));
        let suits = |cursor: &&mut Cursor| {
            let is_own = cursor.past.position == waiting.past.position;
            let is_in_reach = is_own || (0..=REACH).contains(&(from - cursor.past.position));
            is_in_reach && cursor.past.start() <= needed_past
        };
        let Some(cursor) = self.cursors.iter_mut().flatten().find(suits) else {
            return false;
        };
        cursor.riders[sink] = Some(Rider {
            assignment: seat.assignment,
            from,
            suppresses_from,
        });
        seat.waiting = None;
        true
    }

    /// The past from which a new cursor would serve the first of these waiting sinks, and those near it.
    fn past_for<T>(&self, sinks: &[usize], schedulers: &[Scheduler<T>]) -> Option<Arc<Past>> {
        let mut places = Vec::new();
        for &sink in sinks {
            let seat = self.seats[sink].as_ref()?;
            places.push((
                seat.read_position(&schedulers[sink]),
                &seat.waiting.as_ref()?.past,
            ));
        }
        let &(target, _) = places.first()?;
        places.retain(|(position, _)| (position - target).abs() <= NEAR);
        let pasts = places.into_iter().map(|(_, past)| past);
        pasts
            .min_by_key(|past| (past.start(), past.position))
            .cloned()
    }

    /// The hindmost reader, if it has had its turn.
    fn reader_to_take_over(&self, now: Instant) -> Option<usize> {
        let cursors =
            (0..READERS).filter_map(|reader| Some((reader, self.cursors[reader].as_ref()?)));
        let (reader, cursor) = cursors.min_by_key(|(_, cursor)| cursor.past.position)?;
        let mut riders = cursor.riders.iter().flatten();
        let has_served = riders.any(|rider| cursor.past.position > rider.from);
        (has_served && now - cursor.began > TURN).then_some(reader)
    }
}
