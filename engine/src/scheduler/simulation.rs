//! Two workers, a broker and a receiver on virtual time, in seeded random schedules. Each check names its promise.
//!
//! A schedule begins with faults, in any order of steps. Then the faults stop, and the healthy events must arrive while
//! the bad ones still fail. Then those are mended, and everything must end.

mod ledger;
mod table;
mod worker;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use eventfan_core::{Done, Failure, FailureKind};
use fastrand::Rng;

use self::ledger::{Id, Ledger, PARTITIONS, RETRY_FOR, any_failure};
use self::table::{Table, Write};
use self::worker::{Hold, Report, Tenure, Worker};
use super::health::ALLOWANCE;
use super::*;

const WORKERS: usize = 2;
/// Each worker with each partition.
const PAIRS: [(usize, usize); 4] = [(0, 0), (0, 1), (1, 0), (1, 1)];
const STEPS_WITH_FAULTS: usize = 600;
const HOUR: Duration = Duration::from_secs(3600);

/// A step that a worker or the broker takes, for a worker and a partition. It says whether it did anything.
type Step = fn(&mut World, usize, usize) -> bool;

const STEPS: [Step; 10] = [
    World::assign,
    |world, worker, partition| world.workers[worker].read(partition, &world.ledger, world.now),
    |world, worker, _| world.workers[worker].begin_call(world.now),
    |world, worker, _| world.end_call(worker),
    |world, worker, _| world.workers[worker].do_chore(&world.ledger, world.now),
    |world, worker, _| world.write_report(worker),
    |world, worker, _| world.write_table(worker),
    |world, _, _| world.land_late_write(),
    World::commit,
    |world, worker, partition| world.workers[worker].give_up(partition),
];

struct World {
    random: Rng,
    start: Instant,
    now: Instant,
    limits: Limits,
    allowance: usize,
    /// One failure is the verdict on its whole batch.
    fails_whole_batches: bool,
    has_faults: bool,
    /// How many attempts fail by chance while there are faults.
    percent_flaky: u8,
    /// Until when every call fails, and how.
    outage: Option<(Instant, Failure)>,
    ledger: Ledger,
    table: Table,
    commits: Vec<Checkpoint>,
    workers: Vec<Worker>,
    /// What each crashed worker had sent, and Kafka has yet to take.
    late_writes: Vec<VecDeque<Write>>,
}

/// The course of a schedule.
impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Instant::now();
        let limits = Limits {
            concurrency: random.usize(1..6),
            waiting_calls: 0,
            batch: [1, 1, 4][random.usize(..3)],
            linger: Duration::from_millis(random.u64(..2) * 50),
            retry_for: RETRY_FOR,
            jobs: random.usize(1..30),
            bytes: random.usize(100..3000),
            parked: Some(1000),
        };
        let mut world = Self {
            start: now,
            now,
            limits,
            allowance: [ALLOWANCE, ALLOWANCE, 6][random.usize(..3)],
            fails_whole_batches: random.bool(),
            has_faults: true,
            percent_flaky: [5, 25, 50][random.usize(..3)],
            outage: None,
            ledger: Ledger::new(&mut random),
            table: Table::default(),
            commits: vec![Checkpoint::at(0); PARTITIONS],
            workers: Vec::new(),
            late_writes: Vec::new(),
            random,
        };
        world.workers = (0..WORKERS).map(|_| world.new_worker()).collect();
        world
    }

    fn new_worker(&mut self) -> Worker {
        let mut scheduler = Scheduler::new(self.limits.clone(), self.random.u64(..), self.now);
        let interval = (self.random.u8(..4) == 0).then_some(Duration::from_millis(30));
        scheduler.share_pace(crate::pace::Pace::new(interval, self.now));
        let skew_ms = self.random.i64(0..2000);
        scheduler.set_wall_clock(
            self.now,
            (self.now - self.start).as_millis() as i64 + skew_ms,
        );
        scheduler.health.allowance = self.allowance;
        Worker::new(scheduler)
    }

    fn run(mut self) {
        self.run_with_faults();
        self.has_faults = false;
        self.outage = None;

        // A sink that has used its allowance gets on by probes alone, and each of those may have to wait an hour.
        let patience = if self.allowance == ALLOWANCE {
            3 * RETRY_FOR
        } else {
            100 * HOUR
        };
        let healthy = self.ledger.healthy();
        let have_arrived = self.run_calmly(patience, |world| world.ledger.have_ended(&healthy));
        assert!(have_arrived, "a failure holds up only its own successors");

        self.ledger.mend_all();
        assert!(
            self.run_calmly(2 * HOUR, Self::is_finished),
            "everything ends"
        );
        // A row that a stale owner wrote waits for the next assignment.
        assert!(
            self.ledger.is_rough || self.table.rows.is_empty(),
            "no row is left behind"
        );
    }

    fn run_with_faults(&mut self) {
        // Each schedule has its own slow steps, so that some let writes, reports or stale owners linger.
        let speeds = STEPS.map(|_| [1.0, 10.0, 30.0][self.random.usize(..3)]);
        for _ in 0..STEPS_WITH_FAULTS {
            let worker = self.random.usize(..WORKERS);
            let partition = self.random.usize(..PARTITIONS);
            match self.random.u16(..1000) {
                0..12 if self.ledger.is_rough => self.crash(worker),
                12..30 if self.ledger.is_rough => self.take_away(worker, partition),
                30..55 => self.workers[worker].begin_drain(partition),
                55 => self.begin_outage(),
                56..70 => self.give_order(worker),
                70..80 => self.table.compact(),
                80..110 => self.pass_time(),
                _ => self.take_some_step(speeds),
            }
        }
    }

    /// The steps race, and the first that can do anything is taken. If none can, time passes.
    fn take_some_step(&mut self, speeds: [f64; STEPS.len()]) {
        let mut race = Vec::from_iter(
            speeds
                .map(|speed| self.random.f64() / speed)
                .into_iter()
                .zip(STEPS),
        );
        race.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut pairs = PAIRS;
        self.random.shuffle(&mut pairs);
        for (_, step) in race {
            if pairs
                .iter()
                .any(|&(worker, partition)| step(self, worker, partition))
            {
                return;
            }
        }
        self.pass_time();
    }

    fn pass_time(&mut self) {
        let millis = [50, 300, 1000, 15_000][self.random.usize(..4)];
        self.now += Duration::from_millis(millis);
    }

    /// Time moves only when the schedulers ask for it, so a forgotten timer shows as a stall.
    fn run_calmly(&mut self, patience: Duration, is_reached: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.now + patience;
        loop {
            let mut rounds = 0;
            while self.take_every_step() {
                rounds += 1;
                assert!(rounds < 10_000, "no worker spins");
            }
            if is_reached(self) {
                return true;
            }
            let timers = self
                .workers
                .iter()
                .filter_map(|worker| worker.wake_at(self.now));
            let Some(wake_at) = timers.min().filter(|time| *time <= deadline) else {
                return false;
            };
            assert!(wake_at > self.now, "an idle worker sleeps");
            self.now = wake_at;
        }
    }

    fn take_every_step(&mut self) -> bool {
        let mut has_progressed = false;
        for step in STEPS {
            for (worker, partition) in PAIRS {
                has_progressed |= step(self, worker, partition);
            }
        }
        has_progressed
    }

    fn is_finished(&self) -> bool {
        let mut logs = self.ledger.logs.iter().zip(&self.commits);
        let is_committed = logs.all(|(log, commit)| *commit == Checkpoint::at(log.end));
        let is_idle = |worker: &Worker| worker.scheduler.is_idle() && worker.scheduler.bytes() == 0;
        is_committed
            && self.workers.iter().all(is_idle)
            && self.ledger.have_ended(&self.ledger.healthy())
    }
}

/// The broker.
impl World {
    fn assign(&mut self, worker: usize, partition: usize) -> bool {
        let is_owner = |other: &Worker| {
            other.holds[partition].is_some_and(|hold| hold.tenure != Tenure::Stale)
        };
        if self.workers.iter().any(is_owner) || self.workers[worker].holds[partition].is_some() {
            return false;
        }
        let worker = &mut self.workers[worker];
        let lot = self.table.load(partition);
        let assignment = worker
            .scheduler
            .assign(&self.commits[partition], lot, self.now);
        worker.holds[partition] = Some(Hold {
            assignment,
            tenure: Tenure::Owning,
        });
        true
    }

    fn commit(&mut self, worker: usize, partition: usize) -> bool {
        let worker = &mut self.workers[worker];
        let has_drained = worker.holds[partition].is_some_and(|hold| {
            hold.tenure == Tenure::Draining && worker.scheduler.is_quiet(hold.assignment)
        });
        let Some(checkpoint) = worker.checkpoint(partition, self.now) else {
            return false;
        };
        if checkpoint == self.commits[partition] {
            return has_drained;
        }
        self.commits[partition] = Checkpoint::decode(checkpoint.offset(), &checkpoint.encode());
        self.ledger
            .check_nothing_is_lost(partition, &self.commits[partition], &self.table);
        true
    }

    fn write_report(&mut self, worker: usize) -> bool {
        let worker = &mut self.workers[worker];
        let Some(report) = take_any(&mut worker.reports, &mut self.random) else {
            return false;
        };
        self.ledger.write_report(report.id, report.is_delivered);
        worker.scheduler.release(report.pending);
        true
    }

    /// Lands one write, or acknowledges a batch whose writes have all landed.
    fn write_table(&mut self, worker: usize) -> bool {
        let worker = &mut self.workers[worker];
        if let Some(write) = worker.writer.under_way.pop_front() {
            self.land(write);
            return true;
        }
        let Some(reports) = worker.writer.acknowledge() else {
            return false;
        };
        for pending in reports {
            worker.scheduler.release(pending);
        }
        true
    }

    fn land_late_write(&mut self) -> bool {
        let Some(mut writes) = take_any(&mut self.late_writes, &mut self.random) else {
            return false;
        };
        if let Some(write) = writes.pop_front() {
            self.land(write);
            self.late_writes.push(writes);
        }
        true
    }

    fn land(&mut self, write: Write) {
        self.table.append(write);
        if write.value.is_none() {
            let partition = write.key.partition;
            self.ledger
                .check_nothing_is_lost(partition, &self.commits[partition], &self.table);
        }
    }
}

/// The receiver.
impl World {
    fn end_call(&mut self, worker: usize) -> bool {
        let Some(call) = take_any(&mut self.workers[worker].calls, &mut self.random) else {
            return false;
        };
        let ids: Vec<Id> = call.payloads().copied().collect();
        let failures: Vec<_> = ids.iter().map(|id| self.failure_of(*id)).collect();
        let of_batch = failures
            .iter()
            .flatten()
            .find(|failure| self.fails_whole_batches && failure.kind != FailureKind::Reject)
            .map(|failure| Failure {
                retry_after: None,
                ..failure.clone()
            });
        let mut outcomes = Vec::new();
        for (id, own) in ids.into_iter().zip(failures) {
            outcomes.push(self.outcome(id, own, &of_batch));
        }

        let worker = &mut self.workers[worker];
        for ended in worker.scheduler.settle(call, outcomes, self.now) {
            if let Err(failure) = &ended.verdict {
                self.ledger
                    .check_giving_up(ended.payload, failure, self.now);
            }
            worker.reports.push(Report {
                id: ended.payload,
                is_delivered: ended.verdict.is_ok(),
                pending: ended.pending,
            });
        }
        true
    }

    fn failure_of(&mut self, id: Id) -> Option<Failure> {
        match &self.outage {
            Some((until, failure)) if self.now < *until => Some(failure.clone()),
            _ if self.has_faults && self.random.u8(..100) < self.percent_flaky => {
                Some(any_failure(&mut self.random, Duration::from_secs(3)))
            }
            _ => self.ledger.deliveries[id].defect.clone(),
        }
    }

    fn outcome(
        &mut self,
        id: Id,
        own: Option<Failure>,
        of_batch: &Option<Failure>,
    ) -> Attempted<Id> {
        if self.has_faults && self.random.u8(..20) == 0 {
            return Attempted::Untried;
        }
        let is_own = own.is_some();
        if let Some(failure) = own.or_else(|| of_batch.clone()) {
            self.ledger.note_failure(id, &failure, is_own, self.now);
            return Attempted::Verdict(Err(failure));
        }
        if let Some(parts) = &self.ledger.deliveries[id].parts {
            return Attempted::Replaced(self.ledger.jobs(parts));
        }
        self.ledger.receive(id);
        Attempted::Verdict(Ok(Done::default()))
    }
}

/// The faults.
impl World {
    fn begin_outage(&mut self) {
        let failure = if self.random.bool() {
            Failure::unavailable("connection refused")
        } else {
            any_failure(&mut self.random, Duration::from_secs(3))
        };
        let until = self.now + Duration::from_secs(self.random.u64(..120));
        self.outage = Some((until, failure));
    }

    fn give_order(&mut self, worker: usize) {
        let parked: Vec<_> = self.table.rows.keys().filter_map(|key| key.mark).collect();
        if let Some(mark) = self.random.choice(parked) {
            self.workers[worker].obey(mark as Id, self.random.bool(), &self.ledger, self.now);
        }
    }

    fn take_away(&mut self, worker: usize, partition: usize) {
        if let Some(hold) = &mut self.workers[worker].holds[partition] {
            hold.tenure = Tenure::Stale;
        }
    }

    /// Some of what it was writing lands later, and the rest is lost.
    fn crash(&mut self, worker: usize) {
        let successor = self.new_worker();
        let crashed = std::mem::replace(&mut self.workers[worker], successor);
        let mut writes = crashed.writer.under_way;
        writes.truncate(self.random.usize(..=writes.len()));
        self.late_writes.push(writes);
        for report in crashed.reports {
            if self.random.bool() {
                self.ledger.write_report(report.id, report.is_delivered);
            }
        }
    }
}

fn take_any<T>(items: &mut Vec<T>, random: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}

fn run_schedules(seeds: Range<u64>) {
    let fails = |seed: &u64| std::panic::catch_unwind(|| World::new(*seed).run()).is_err();
    let failed: Vec<_> = seeds.filter(fails).take(10).collect();
    assert!(
        failed.is_empty(),
        "promises are broken with the seeds {failed:?}"
    );
}

#[test]
fn every_promise_holds_in_every_schedule() {
    run_schedules(0..250);
}

#[test]
#[ignore = "it takes minutes; run it after a change to the scheduler"]
fn every_promise_holds_in_many_more_schedules() {
    run_schedules(300..6000);
}
