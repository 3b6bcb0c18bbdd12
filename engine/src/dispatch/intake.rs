//! Decodes and routes a record once, and hands its deliveries to the schedulers of their sinks.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use eventfan_core::{Event, Position};
use eventfan_decode::{Decoded, Record};

use super::dispatcher::Dispatcher;
use super::task::{REPLAY_HEADER, Task};
use crate::dead::DeadLetter;
use crate::past::Past;
use crate::scheduler::{AssignmentId, RecordInfo};

/// About what a delivery takes in memory besides its record.
const JOB_BYTES: usize = 800;

/// A sink that takes the records of a partition from one reader.
#[derive(Debug, Clone, Copy)]
pub struct Rider {
    pub assignment: AssignmentId,
    /// Where it stood when it joined the reader.
    pub from: i64,
    /// It suppresses the repeats of events from this offset on, if of any.
    pub suppresses_from: Option<i64>,
}

/// A record as a reader brings it.
pub struct Arrival<'a, P> {
    pub record: &'a Record<'a>,
    pub offset: i64,
    pub time_ms: i64,
    /// It is asked for only if the record holds something for a sink.
    pub position: P,
    /// By sink.
    pub riders: &'a [Option<Rider>],
    pub past: &'a mut Past,
    /// How many the worker holds.
    pub partitions: usize,
}

impl Dispatcher {
    /// Adds to `given` each sink that now has more in its window.
    pub fn admit(
        &mut self,
        arrival: Arrival<impl FnOnce() -> Position>,
        given: &mut Vec<usize>,
        now: Instant,
    ) {
        let Arrival {
            record,
            offset,
            riders,
            ..
        } = arrival;
        let (mut decoded, is_activity) = self.router.decode(&self.engine.decoders, record);
        self.count(&decoded, offset, riders);
        let bytes = record.value.map_or(0, <[u8]>::len);
        arrival
            .past
            .begin_record(offset, arrival.time_ms, bytes, arrival.partitions);
        let originals = note_in(arrival.past, &decoded);
        if decoded.events.is_empty() && decoded.unreadable.is_none() {
            return;
        }

        let position = (arrival.position)();
        let info = RecordInfo {
            offset,
            bytes: memory_of(record, &decoded),
            time: position.timestamp,
        };
        let schedulers = &self.schedulers;
        let needs_it = |sink: usize| {
            riders[sink]
                .is_some_and(|rider| schedulers[sink].offsets(rider.assignment).needs(offset))
        };
        let unreadable = decoded.unreadable.take().map(|error| {
            let letter = DeadLetter::unreadable(
                record,
                decoded.unreadable_part.take(),
                position.clone(),
                error.0,
            );
            let sinks: Vec<_> = (0..riders.len()).filter(|sink| needs_it(*sink)).collect();
            (letter, sinks)
        });
        let tasks = Task::all_of(
            record,
            &position,
            decoded,
            is_activity,
            &mut self.router,
            needs_it,
        );

        let first_given = given.len();
        if let Some((letter, sinks)) = unreadable.filter(|(_, sinks)| !sinks.is_empty()) {
            self.keep_unreadable(letter, is_activity, &sinks, riders, info);
            given.extend(sinks);
        }
        let is_replay =
            originals.iter().any(Option::is_some) && record.header(REPLAY_HEADER).is_some();
        for task in tasks {
            let sink = task.planned.sink;
            let rider = riders[sink].expect("only riders get tasks");
            let original = originals.get(task.place).copied().flatten();
            let is_repeat = rider
                .suppresses_from
                .is_some_and(|from| original >= Some(from));
            if is_repeat && !is_replay && task.can_be_suppressed() {
                self.suppress(task, rider.assignment, info, now);
            } else {
                self.schedulers[sink].add(rider.assignment, info, task.into_job(), now);
            }
            given.push(sink);
        }
        for &sink in &given[first_given..] {
            let rider = riders[sink].expect("only riders are given anything");
            self.schedulers[sink].advance(rider.assignment, offset + 1);
        }
    }

    /// Adds what has been counted to the sinks' status.
    pub fn publish_counts(&mut self) {
        for outlet in &mut self.outlets {
            outlet
                .sink
                .status
                .records
                .fetch_add(std::mem::take(&mut outlet.records), Relaxed);
        }
    }

    fn count(&mut self, decoded: &Decoded, offset: i64, riders: &[Option<Rider>]) {
        for (outlet, rider) in self.outlets.iter_mut().zip(riders) {
            if rider.is_some_and(|rider| offset >= rider.from) {
                outlet.records += 1;
                if let Some(reason) = decoded.skipped {
                    outlet.sink.status.skipped[reason as usize].fetch_add(1, Relaxed);
                }
            }
        }
    }

    /// None of the sinks may commit the record without its letter.
    fn keep_unreadable(
        &mut self,
        letter: DeadLetter,
        is_activity: bool,
        sinks: &[usize],
        riders: &[Option<Rider>],
        info: RecordInfo,
    ) {
        let mut pending = Vec::new();
        let mut wants_notice = false;
        for &place in sinks {
            let sink = &self.outlets[place].sink;
            sink.status.unreadable.fetch_add(1, Relaxed);
            wants_notice |= sink.traits.takes_activity && !is_activity;
            let reserved = riders[place]
                .and_then(|rider| self.schedulers[place].reserve(rider.assignment, info, None));
            pending.extend(reserved.map(|reserved| (place, reserved)));
        }
        self.reporter
            .report_unreadable(letter, wants_notice, pending);
    }

    fn suppress(&mut self, task: Task, assignment: AssignmentId, info: RecordInfo, now: Instant) {
        let place = task.planned.sink;
        let Some(pending) = self.schedulers[place].reserve(assignment, info, Some(task.mark()))
        else {
            return;
        };
        task.planned.route.counts.suppressed.fetch_add(1, Relaxed);
        self.reporter
            .report_suppressed(&self.outlets[place].sink, &task, pending, now);
    }
}

/// For each of the record's events, the offset of the event that it repeats. It is empty if none does.
fn note_in(past: &mut Past, decoded: &Decoded) -> Vec<Option<i64>> {
    let mut originals = Vec::new();
    if !past.is_kept() {
        return originals;
    }
    if let Some(name) = decoded.passed_over {
        past.note_passed_over(name);
    }
    for (place, event) in decoded.events.iter().enumerate() {
        if let Some(original) = past.note(event) {
            originals.resize(place, None);
            originals.push(Some(original));
        }
    }
    originals
}

/// The bytes that a record takes while it is in the window.
fn memory_of(record: &Record, decoded: &Decoded) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = record
        .headers
        .iter()
        .map(|(name, value)| name.len() + length(*value))
        .sum();
    let events: usize = decoded.events.iter().map(Event::size).sum();
    // A wrapped event is kept beside its record.
    let value = if decoded.verbatim && decoded.unreadable.is_none() {
        0
    } else {
        length(record.value)
    };
    value + events + length(record.key) + headers + JOB_BYTES * decoded.events.len()
}
