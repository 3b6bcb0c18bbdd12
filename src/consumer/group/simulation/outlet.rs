//! Does for one sink what the dispatcher does: makes its scheduler's calls, and writes its receipts and parked rows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eventfan_core::Verdict;
use eventfan_engine::{Attempted, Call, Chore, Job, Limits, RecordInfo, Rider, Scheduler};

use super::log::Id;
use super::outside::Outside;
use super::receiver::Condition;

/// It takes effect when Kafka acknowledges it.
type Write = Box<dyn FnOnce(&mut Scheduler<Id>, &mut Outside)>;

pub struct Outlet {
    sink: usize,
    calls: Vec<(Call<Id>, Verdict, Instant)>,
    writes: VecDeque<Write>,
}

pub fn new_scheduler(outside: &mut Outside) -> Scheduler<Id> {
    let limits = Limits {
        concurrency: outside.setup.concurrency,
        waiting_calls: 0,
        batch: 1,
        linger: Duration::ZERO,
        retry_for: Duration::MAX,
        jobs: outside.setup.window,
        bytes: 1 << 20,
        parked: Some(outside.setup.most_parked),
    };
    let mut scheduler = Scheduler::new(limits, outside.random.u64(..), outside.now);
    scheduler.set_wall_clock(outside.now, outside.elapsed().as_millis() as i64);
    scheduler
}

impl Outlet {
    pub fn new(sink: usize) -> Self {
        Self {
            sink,
            calls: Vec::new(),
            writes: VecDeque::new(),
        }
    }

    /// Says whether the record held something for the sink. `original` is the offset of the event that it repeats.
    pub fn admit(
        &mut self,
        scheduler: &mut Scheduler<Id>,
        rider: Rider,
        id: Id,
        original: Option<i64>,
        outside: &mut Outside,
    ) -> bool {
        let record = &outside.cluster.records[id];
        let is_needed = scheduler.offsets(rider.assignment).needs(record.offset);
        if !is_needed
            || !outside
                .setup
                .routes_to(self.sink, record.partition, record.original)
        {
            return false;
        }
        let info = RecordInfo {
            offset: record.offset,
            bytes: 1,
            time: None,
        };
        let mark = id as u64;
        if rider
            .suppresses_from
            .is_some_and(|from| original >= Some(from))
        {
            outside.tally.count("a repeat is suppressed");
            if let Some(pending) = scheduler.reserve(rider.assignment, info, Some(mark)) {
                self.write(|scheduler, _| scheduler.release(pending));
            }
        } else {
            let job = Job {
                key: Some(record.key),
                mark,
                rank: 0,
                payload: id,
            };
            scheduler.add(rider.assignment, info, job, outside.now);
        }
        scheduler.advance(rider.assignment, info.offset + 1);
        true
    }

    pub fn step(&mut self, scheduler: &mut Scheduler<Id>, outside: &mut Outside) {
        let is_paused = outside.receivers[self.sink].condition == Condition::Paused;
        scheduler.set_paused(is_paused, outside.now);
        while !self.writes.is_empty() && !outside.is_kafka_slow() && !outside.mishap(6) {
            let write = self.writes.pop_front().unwrap();
            write(scheduler, outside);
        }
        if scheduler.is_idle() && self.calls.is_empty() {
            return;
        }
        self.end_calls(scheduler, outside);
        self.do_chores(scheduler, outside);
        while let Some(call) = scheduler.next_call(outside.now) {
            let id = *call.payloads().next().unwrap();
            let verdict = outside.call(self.sink, id);
            self.calls.push((call, verdict, outside.now));
        }
    }

    fn end_calls(&mut self, scheduler: &mut Scheduler<Id>, outside: &mut Outside) {
        for (call, verdict, began) in std::mem::take(&mut self.calls) {
            let has_answer = outside.receivers[self.sink].has_answered(outside.now - began);
            // Calls end in any order.
            if !has_answer || outside.one_in(5) {
                self.calls.push((call, verdict, began));
                continue;
            }
            for concluded in scheduler.settle(call, vec![Attempted::Verdict(verdict)], outside.now)
            {
                self.write(|scheduler, _| scheduler.release(concluded.pending));
            }
        }
    }

    fn do_chores(&mut self, scheduler: &mut Scheduler<Id>, outside: &mut Outside) {
        let sink = self.sink;
        while let Some(chore) = scheduler.next_chore(outside.now).unwrap() {
            match chore {
                Chore::Park(parking) => self.write(move |scheduler, outside| {
                    let row = serde_json::to_string(&parking.slip).unwrap();
                    set_row(outside, sink, parking.payload, Some(row));
                    scheduler.release(parking.pending);
                }),
                Chore::Clear(pending, mark) => self.write(move |scheduler, outside| {
                    set_row(outside, sink, mark as Id, None);
                    scheduler.release(pending);
                }),
                Chore::Revive(revival) => {
                    let id = revival.slip.mark as Id;
                    scheduler.revive(revival, id, 1, outside.now);
                }
                Chore::Continue => {}
            }
        }
    }

    fn write(&mut self, write: impl FnOnce(&mut Scheduler<Id>, &mut Outside) + 'static) {
        self.writes.push_back(Box::new(write));
    }
}

/// `None` is a tombstone.
fn set_row(outside: &mut Outside, sink: usize, id: Id, row: Option<String>) {
    let record = &outside.cluster.records[id];
    let key = (record.offset, id as u64);
    let parked = &mut outside.cluster.partitions[record.partition].sinks[sink].parked;
    match row {
        Some(row) => parked.insert(key, row),
        None => parked.remove(&key),
    };
}
