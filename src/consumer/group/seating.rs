//! Decides which sinks ride which reader.
//!
//! All sinks that keep up ride one reader, so a record is fetched and decoded once. A sink whose window is full holds
//! that reader for a moment. If it is down or slow, it gets off instead, and waits until it has room. It then joins a
//! reader that is a little behind it, or gets the other reader, which it shares with sinks near the same place. When
//! one reader catches up with the other, their riders are together again.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{Offsets, Partition, Past, Rider, Scheduler};

use super::member::Member;
use super::messages::Action;
use super::partitions::{ClientPosition, Cursor, PartitionState, READERS, Seat, Standing, Waiting};

/// A sink is slow if it holds a reader at this many ticks in a row, and finishes fewer jobs than that between them.
const SLOW_TICKS: u32 = 2;
const FEW_JOBS: u64 = 1000;

/// Getting off throws away what was fetched, so a full window that holds up nobody is waited for this long.
const PATIENCE: Duration = Duration::from_secs(1);
/// It is waited for only this long if its sink has nothing to do, and could work on other partitions.
const STARVED_PATIENCE: Duration = Duration::from_millis(100);
/// When sinks lag at more places than there are readers, each place gets the hindmost reader for this long.
const TURN: Duration = Duration::from_secs(2);

/// Sinks that are this many offsets apart set out together.
const NEAR: i64 = 30_000;
/// A sink joins a reader that is no further behind it than this. That leaves room for reading the past again.
const REACH: i64 = 3 * NEAR;
/// How many different pasts the waiting sinks of a partition keep in memory. Others read theirs again.
const KEPT_PASTS: usize = 2;

impl PartitionState {
    /// Says whether the cursor has come up to the other one.
    pub(super) fn move_cursor(&mut self, reader: usize, position: i64) -> bool {
        let Some(cursor) = &mut self.cursors[reader] else {
            return false;
        };
        let from = std::mem::replace(&mut cursor.past.position, position);
        let other = self.cursors[READERS - 1 - reader].as_ref();
        other.is_some_and(|other| (from..=position).contains(&other.past.position))
    }

    /// The sinks that wait and have room: those that have waited longest first, and then those furthest ahead.
    fn sinks_to_seat<T>(&self, schedulers: &[Scheduler<T>], now: Instant) -> Vec<usize> {
        let mut sinks = Vec::new();
        for (sink, seat) in self.seats() {
            let Some(waiting) = &seat.waiting else {
                continue;
            };
            let scheduler = &schedulers[sink];
            let fullness = scheduler.fullness(seat.assignment);
            // With only the first free place, it would get off again at once.
            let is_needy =
                scheduler.is_starved() && fullness < 1.0 && now - waiting.since > PATIENCE;
            if fullness < 0.5 || is_needy {
                sinks.push((waiting.since, Reverse(read_position(seat, scheduler)), sink));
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
        let Some(waiting) = &seat.waiting else {
            return true;
        };
        let from = read_position(seat, scheduler);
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

    /// The past from which a new cursor would serve this sink and those near it.
    fn past_for<T>(
        &self,
        first: usize,
        others: &[usize],
        schedulers: &[Scheduler<T>],
    ) -> Option<Arc<Past>> {
        let position_of =
            |sink: usize| Some(read_position(self.seats[sink].as_ref()?, &schedulers[sink]));
        let target = position_of(first)?;
        let near = others.iter().filter(|sink| {
            position_of(**sink).is_some_and(|position| (position - target).abs() <= NEAR)
        });
        let pasts =
            near.filter_map(|sink| Some(&self.seats[*sink].as_ref()?.waiting.as_ref()?.past));
        pasts
            .min_by_key(|past| (past.start(), past.position))
            .cloned()
    }

    /// The hindmost reader, if it has had its turn.
    fn reader_to_take_over(&self, now: Instant) -> Option<usize> {
        let cursors =
            (0..READERS).filter_map(|reader| Some((reader, self.cursors[reader].as_ref()?)));
        let (reader, cursor) = cursors.min_by_key(|(_, cursor)| cursor.past.position)?;
        let has_served = cursor
            .riders
            .iter()
            .flatten()
            .any(|rider| cursor.past.position > rider.from);
        (has_served && now - cursor.began > TURN).then_some(reader)
    }

    fn kept_pasts(&self) -> usize {
        let pasts = self
            .seats()
            .filter_map(|(_, seat)| Some(&seat.waiting.as_ref()?.past));
        let mut positions: Vec<_> = pasts
            .filter(|past| past.start() < past.position)
            .map(|past| past.position)
            .collect();
        positions.sort_unstable();
        positions.dedup();
        positions.len()
    }
}

impl Member {
    pub(super) fn note_slow_sinks<T>(&mut self, schedulers: &[Scheduler<T>]) {
        for (sink, state) in self.sinks.iter_mut().enumerate() {
            let finished = schedulers[sink].finished_jobs();
            let is_quick = finished - std::mem::replace(&mut state.finished_jobs_at_tick, finished)
                >= FEW_JOBS;
            let is_holding = self
                .readers
                .iter()
                .flat_map(|reader| &reader.holds)
                .any(|hold| hold.sink == sink);
            state.slow_ticks = if is_holding && !is_quick {
                state.slow_ticks + 1
            } else {
                0
            };
            state.is_slow = !is_quick && (state.is_slow || state.slow_ticks >= SLOW_TICKS);
        }
    }

    /// Whether a sink with a full window should get off at once, since other sinks would wait long for it.
    pub(super) fn is_in_the_way<T>(
        &self,
        sink: usize,
        reader: usize,
        schedulers: &[Scheduler<T>],
    ) -> bool {
        let wants_reader = |state: &PartitionState| {
            state.seats().any(|(other, seat)| {
                let rides = state.cursors[reader]
                    .as_ref()
                    .is_some_and(|cursor| cursor.riders[other].is_some());
                let waits =
                    || seat.waiting.is_some() && schedulers[other].fullness(seat.assignment) < 0.5;
                other != sink && (rides || waits())
            })
        };
        (self.sinks[sink].is_slow || schedulers[sink].is_down())
            && self.partitions.iter().any(wants_reader)
    }

    pub(super) fn unseat_full_sinks<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        for reader in 0..READERS {
            let Some(since) = self.readers[reader].full_since else {
                continue;
            };
            for hold in self.readers[reader].holds.clone() {
                let patience = if schedulers[hold.sink].is_starved() {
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
            let seat = self.state_of(&partition).seats[sink].as_ref();
            if seat.is_some_and(|seat| schedulers[sink].fullness(seat.assignment) >= 1.0) {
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

    pub(super) fn seat_waiting_sinks<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        let mut fetches: [Offsets; READERS] = Default::default();
        for partition in self.partitions.names() {
            let state = self.state_of(&partition);
            if state.standing != Standing::Readable {
                continue;
            }
            let mut sinks = state.sinks_to_seat(schedulers, now);
            loop {
                let state = self.state_of(&partition);
                sinks.retain(|sink| !state.board(*sink, &schedulers[*sink]));
                let Some(past) = sinks
                    .first()
                    .and_then(|first| state.past_for(*first, &sinks, schedulers))
                else {
                    break;
                };
                let Some(reader) = self.free_reader(&partition, &sinks, schedulers, now) else {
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

    /// Moves the second reader's riders to the first, unless that would leave out records.
    pub(super) fn merge_cursors(&mut self, partition: &Partition) {
        let [Some(first), second] = &mut self.state_of(partition).cursors else {
            return;
        };
        let Some(second) = second.take_if(|second| first.past.position <= second.past.position)
        else {
            return;
        };
        for (place, rider) in first.riders.iter_mut().zip(&second.riders) {
            *place = place.or(*rider);
        }
        if first.past.position == second.past.position && second.past.start() < first.past.start() {
            first.past = second.past;
        }
        self.release_holds(1, &second.riders);
        self.actions.push_back(Action::Stop(1, partition.clone()));
    }

    /// A reader that has no cursor on this partition, or that can now be made to give its own up.
    fn free_reader<T>(
        &mut self,
        partition: &Partition,
        sinks: &[usize],
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) -> Option<usize> {
        let state = self.partitions.get(partition)?;
        // One client fetches all its partitions into one queue, so a sink that holds it holds them all.
        let has_other_riders = |reader: &usize| {
            let cursors = self
                .partitions
                .iter()
                .filter_map(|state| state.cursors[*reader].as_ref());
            cursors
                .flat_map(|cursor| cursor.riders.iter().enumerate())
                .any(|(sink, rider)| {
                    rider.is_some() && self.sinks[sink].is_slow != self.sinks[sinks[0]].is_slow
                })
        };
        let free = (0..READERS).filter(|reader| state.cursors[*reader].is_none());
        if let Some(reader) = free.min_by_key(has_other_riders) {
            return Some(reader);
        }
        let reader = state.reader_to_take_over(now)?;
        self.unseat(partition, reader, |_| true, schedulers, now);
        Some(reader)
    }

    fn unseat<T>(
        &mut self,
        partition: &Partition,
        reader: usize,
        is_chosen: impl Fn(usize) -> bool,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) {
        let state = self.state_of(partition);
        let may_keep_past = state.kept_pasts() < KEPT_PASTS;
        let Some(cursor) = &mut state.cursors[reader] else {
            return;
        };
        let numbered = cursor.riders.iter_mut().enumerate();
        let leaving: Vec<_> = numbered
            .map(|(sink, rider)| rider.take_if(|_| is_chosen(sink)))
            .collect();
        let mut shared_past = None;
        for (sink, rider) in leaving.iter().enumerate() {
            let (Some(rider), Some(seat)) = (rider, &mut state.seats[sink]) else {
                continue;
            };
            schedulers[sink].advance(rider.assignment, cursor.past.position);
            let is_kept = cursor.past.is_kept();
            let past = match rider.suppresses_from {
                None => Arc::new(Past::starting_at(
                    read_position(seat, &schedulers[sink]),
                    is_kept,
                )),
                Some(_) if may_keep_past && !schedulers[sink].is_down() => shared_past
                    .get_or_insert_with(|| Arc::new(cursor.past.clone()))
                    .clone(),
                Some(_) => Arc::new(Past::starting_at(cursor.past.start(), is_kept)),
            };
            seat.waiting = Some(Waiting { past, since: now });
        }
        if cursor.riders.iter().all(Option::is_none) {
            state.cursors[reader] = None;
            self.actions
                .push_back(Action::Stop(reader, partition.clone()));
        }
        self.release_holds(reader, &leaving);
    }

    fn release_holds(&mut self, reader: usize, leaving: &[Option<Rider>]) {
        let holds = &mut self.readers[reader].holds;
        holds.retain(|hold| {
            leaving[hold.sink].is_none_or(|rider| rider.assignment != hold.assignment)
        });
    }
}

fn read_position<T>(seat: &Seat, scheduler: &Scheduler<T>) -> i64 {
    scheduler.offsets(seat.assignment).read_position()
}
