//! Two workers, a broker and a receiver on virtual time, in seeded random schedules. Each check names its promise.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use eventfan_core::{Done, Failure};
use fastrand::Rng;

use super::*;

const SCHEDULES: u64 = 2000;
const PARTITIONS: usize = 2;
/// The most jobs that one record can become.
const WIDEST_RECORD: usize = 6;

/// A delivery, by its place in `World::deliveries`.
type Id = usize;

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Good,
    Rejected,
    /// Answered with `retry` every time.
    Poison,
}

struct Delivery {
    partition: usize,
    offset: i64,
    key: Option<u64>,
    nature: Nature,
    /// It is replaced by these: recipients, or none for a false condition.
    parts: Option<Vec<Id>>,
    received: u32,
    /// Its receipt or dead letter is in Kafka.
    reported: bool,
}

#[derive(Default)]
struct Partition {
    records: BTreeMap<i64, Vec<Id>>,
    end: i64,
    commit: (i64, String),
    owner: Option<(usize, AssignmentId)>,
    draining: bool,
}

struct Worker {
    scheduler: Scheduler<Id>,
    calls: Vec<Call<Id>>,
    reports: Vec<Concluded<Id>>,
}

struct World {
    seed: u64,
    random: Rng,
    now: Instant,
    limits: Limits,
    deliveries: Vec<Delivery>,
    partitions: Vec<Partition>,
    workers: Vec<Worker>,
    outage_until: Instant,
    /// Crashes and lost partitions happen in this schedule.
    rough: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Instant::now();
        let limits = Limits {
            concurrency: random.usize(1..6),
            batch: [1, 1, 4][random.usize(..3)],
            linger: Duration::from_millis(random.u64(..2) * 50),
            interval: (random.u8(..4) == 0).then_some(Duration::from_millis(30)),
            retry_for: Duration::from_secs(600),
            jobs: random.usize(1..30),
            bytes: random.usize(100..3000),
        };
        let rough = random.bool();
        let mut world = Self {
            seed,
            random,
            now,
            limits,
            deliveries: Vec::new(),
            partitions: Vec::new(),
            workers: Vec::new(),
            outage_until: now,
            rough,
        };
        world.workers = vec![world.new_worker(), world.new_worker()];
        (0..PARTITIONS).for_each(|partition| world.fill_partition(partition));
        world
    }

    fn new_worker(&self) -> Worker {
        Worker {
            scheduler: Scheduler::new(self.limits.clone(), self.seed, self.now),
            calls: Vec::new(),
            reports: Vec::new(),
        }
    }

    fn fill_partition(&mut self, number: usize) {
        let mut partition = Partition::default();
        for _ in 0..self.random.usize(..20) {
            let offset = partition.end + [0, 0, 0, 1, 40, 100_000][self.random.usize(..6)];
            let events = (0..[0, 1, 1, 1, 2][self.random.usize(..5)]).map(|_| {
                let key = Some(self.random.u64(..5)).filter(|key| *key > 0);
                let recipients = (self.random.u8(..5) == 0).then(|| self.random.u64(..4));
                let parts = recipients.map(|count| {
                    (1..=count)
                        .map(|to| self.add(number, offset, key.map(|key| key + 10 * to), None))
                        .collect()
                });
                self.add(number, offset, key, parts)
            });
            partition.records.insert(offset, events.collect());
            partition.end = offset + self.random.i64(1..3);
        }
        self.partitions.push(partition);
    }

    fn add(
        &mut self,
        partition: usize,
        offset: i64,
        key: Option<u64>,
        parts: Option<Vec<Id>>,
    ) -> Id {
        // More than one would look like an outage, which waits for a success that need never come.
        let has_poison = self
            .deliveries
            .iter()
            .any(|other| other.nature == Nature::Poison);
        let nature = match self.random.u8(..40) {
            0..4 => Nature::Rejected,
            4 if !has_poison => Nature::Poison,
            _ => Nature::Good,
        };
        self.deliveries.push(Delivery {
            partition,
            offset,
            key,
            nature,
            parts,
            received: 0,
            reported: false,
        });
        self.deliveries.len() - 1
    }

    #[track_caller]
    fn check(&self, promise: &str, holds: bool) {
        assert!(holds, "`{promise}` is broken with seed {}", self.seed);
    }

    fn jobs(&self, ids: &[Id]) -> Vec<Job<Id>> {
        ids.iter()
            .map(|id| Job {
                key: self.deliveries[*id].key,
                mark: *id as u64,
                payload: *id,
            })
            .collect()
    }

    fn run(mut self) {
        for step in 0..200_000 {
            let partition = self.random.usize(..PARTITIONS);
            let worker = self.random.usize(..2);
            let has_faults = step < 600;
            match self.random.u8(..100) {
                0 if has_faults && self.rough => self.crash(worker),
                1 if has_faults && self.rough => self.take_away(partition),
                2..5 if has_faults => self.begin_handover(partition),
                5 if has_faults && self.random.u8(..3) == 0 => {
                    self.outage_until = self.now + Duration::from_secs(self.random.u64(..1000))
                }
                ..30 => self.read(partition),
                30..50 => self.launch(worker),
                50..70 => self.answer(worker, has_faults),
                70..85 => self.report(worker),
                85..92 => self.commit(partition),
                _ => self.pass_time(),
            }
            if self
                .partitions
                .iter()
                .all(|partition| partition.commit.0 == partition.end)
            {
                return;
            }
        }
        self.check("every record is finished in the end", false);
    }

    fn read(&mut self, number: usize) {
        let partition = &self.partitions[number];
        let Some((worker, assignment)) = partition.owner else {
            let worker = self.random.usize(..2);
            let assignment = self.workers[worker]
                .scheduler
                .assign(&Checkpoint::decode(partition.commit.0, &partition.commit.1));
            return self.partitions[number].owner = Some((worker, assignment));
        };
        let scheduler = &self.workers[worker].scheduler;
        if partition.draining || scheduler.fullness(assignment) >= 1.0 {
            return;
        }
        let offsets = scheduler.offsets(assignment);
        let Some((&offset, ids)) = partition.records.range(offsets.read_position()..).next() else {
            return self.workers[worker]
                .scheduler
                .advance(assignment, partition.end);
        };
        let jobs = if offsets.is_finished(offset) {
            Vec::new()
        } else {
            self.jobs(ids)
        };
        self.workers[worker].scheduler.admit(
            assignment,
            RecordInfo {
                offset,
                bytes: 100,
                time: None,
            },
            jobs,
        );
        let records = self.limits.jobs.min(self.limits.bytes.div_ceil(100));
        self.check(
            "events wait in Kafka, not in memory",
            self.workers[worker].scheduler.jobs() <= (records + 1) * WIDEST_RECORD,
        );
    }

    fn launch(&mut self, worker: usize) {
        let Worker {
            scheduler, calls, ..
        } = &mut self.workers[worker];
        calls.extend(std::iter::from_fn(|| scheduler.next_call(self.now)));
        let calls = &self.workers[worker].calls;
        self.check(
            "concurrency is bounded",
            calls.len() <= self.limits.concurrency,
        );
    }

    fn answer(&mut self, worker: usize, has_faults: bool) {
        let Some(call) = take_any(&mut self.workers[worker].calls, &mut self.random) else {
            return;
        };
        let outcomes = call
            .payloads()
            .map(|id| self.outcome(*id, has_faults))
            .collect();
        let concluded = self.workers[worker]
            .scheduler
            .settle(call, outcomes, self.now);
        for ended in &concluded {
            let is_bad = self.deliveries[ended.payload].nature != Nature::Good;
            self.check(
                "only bad events become dead letters",
                ended.verdict.is_ok() || is_bad,
            );
        }
        self.workers[worker].reports.extend(concluded);
    }

    fn outcome(&mut self, id: Id, has_faults: bool) -> Attempted<Id> {
        let delivery = &self.deliveries[id];
        if let Some(parts) = &delivery.parts {
            return Attempted::Replaced(self.jobs(parts));
        }
        Attempted::Verdict(match (delivery.nature, self.random.u8(..8)) {
            _ if self.now < self.outage_until => Err(Failure::unavailable("down")),
            (Nature::Rejected, _) => Err(Failure::reject("400")),
            (Nature::Poison, _) => Err(Failure::retry("500")),
            (_, 0) if has_faults => Err(Failure {
                retry_after: Some(Duration::from_secs(1)),
                ..Failure::retry("busy")
            }),
            _ => {
                let same_key = |other: &&Delivery| {
                    other.partition == delivery.partition
                        && other.key.is_some()
                        && other.key == delivery.key
                };
                let mut earlier = self.deliveries[..id]
                    .iter()
                    .filter(same_key)
                    .filter(|other| other.parts.is_none());
                self.check(
                    "events with one key arrive in order",
                    earlier.all(|other| other.received > 0 || other.reported),
                );
                self.check(
                    "a drained handover repeats nothing",
                    self.rough || delivery.received == 0,
                );
                self.deliveries[id].received += 1;
                Ok(Done::default())
            }
        })
    }

    fn report(&mut self, worker: usize) {
        let Some(ended) = take_any(&mut self.workers[worker].reports, &mut self.random) else {
            return;
        };
        self.deliveries[ended.payload].reported = true;
        self.workers[worker].scheduler.release(ended.pending);
    }

    /// Ends a handover too, if the partition has drained.
    fn commit(&mut self, number: usize) {
        let Some((worker, assignment)) = self.partitions[number].owner else {
            return;
        };
        let checkpoint = self.workers[worker]
            .scheduler
            .offsets(assignment)
            .checkpoint();
        self.partitions[number].commit = (checkpoint.offset(), checkpoint.encode());

        let stored = Checkpoint::decode(checkpoint.offset(), &checkpoint.encode());
        let marks: HashSet<_> = stored
            .finished_parts
            .iter()
            .map(|(_, mark)| *mark as Id)
            .collect();
        for (id, delivery) in self
            .deliveries
            .iter()
            .enumerate()
            .filter(|(_, one)| one.partition == number && one.parts.is_none())
        {
            let is_committed = (delivery.offset < stored.next
                && !stored.unfinished.contains(&delivery.offset))
                || marks.contains(&id);
            self.check("nothing is lost", !is_committed || delivery.reported);
        }
        if self.partitions[number].draining && self.workers[worker].scheduler.is_quiet(assignment) {
            self.take_away(number);
        }
    }

    fn begin_handover(&mut self, number: usize) {
        if let Some((worker, assignment)) = self.partitions[number].owner {
            // Sometimes a drain thaws its partition again.
            self.partitions[number].draining ^= true;
            self.workers[worker]
                .scheduler
                .set_frozen(assignment, self.partitions[number].draining);
        }
    }

    /// The worker's calls for the partition stay out, and come back stale.
    fn take_away(&mut self, number: usize) {
        self.partitions[number].draining = false;
        if let Some((worker, assignment)) = self.partitions[number].owner.take() {
            self.workers[worker].scheduler.revoke(assignment, self.now);
        }
    }

    fn crash(&mut self, worker: usize) {
        for number in 0..PARTITIONS {
            if self.partitions[number]
                .owner
                .is_some_and(|(owner, _)| owner == worker)
            {
                self.take_away(number);
            }
        }
        self.workers[worker] = self.new_worker();
    }

    /// Time moves far only when the schedulers ask for it, so a forgotten timer shows as a stall.
    fn pass_time(&mut self) {
        (0..2).for_each(|worker| self.launch(worker));
        if self
            .workers
            .iter()
            .all(|worker| worker.calls.is_empty() && worker.reports.is_empty())
        {
            let wake_at = self
                .workers
                .iter()
                .filter_map(|worker| worker.scheduler.wake_at(self.now))
                .min();
            self.check(
                "an idle worker sleeps",
                wake_at.is_none_or(|time| time > self.now),
            );
            self.now = wake_at.unwrap_or(self.now);
        }
    }
}

fn take_any<T>(items: &mut Vec<T>, random: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}

#[test]
fn every_promise_holds_in_every_schedule() {
    (0..SCHEDULES).for_each(|seed| World::new(seed).run());
}
