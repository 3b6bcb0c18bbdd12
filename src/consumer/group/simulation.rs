//! Two members, their clients, a group and a broker on virtual time, in seeded random schedules.
//!
//! Partitions move, commits and seeks fail, workers crash, and unclean elections cut the logs. Each check names its promise.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use eventfan_core::Done;
use eventfan_engine::{
    Attempted, Call, Checkpoint, Job, Limits, Offsets, Partition, RecordInfo, Scheduler,
};
use fastrand::Rng;

use super::intake::Fetched;
use super::member::Member;
use super::messages::{Action, CommitEntry, CommitResult, Notice, Survey, SurveyRequest};
use crate::kafka::{Bounds, Commit};

const SCHEDULES: u64 = 400;
const STEPS: usize = 600;
const STEP: Duration = Duration::from_millis(50);
const WINDOW: usize = 6;

/// A record is known by a number that no other has, whatever its offset.
type Id = usize;

#[derive(Default)]
struct Log {
    /// Each with its leader epoch. One with no id is a transaction marker.
    records: Vec<(Option<Id>, i32)>,
    epoch: i32,
    commit: Option<Commit>,
    owner: Option<usize>,
}

#[derive(Default)]
struct Fetcher {
    position: i64,
    /// What the client reports, which lags until something has been fetched.
    reported: Option<i64>,
    has_fetched: bool,
    is_paused: bool,
    is_assigned: bool,
}

struct Worker {
    member: Member,
    scheduler: Scheduler<Id>,
    fetchers: BTreeMap<Partition, Fetcher>,
    calls: Vec<Call<Id>>,
    survey_asked: Option<SurveyRequest>,
    survey_answered: Option<Survey>,
    commit: Option<Vec<CommitEntry>>,
    revoking: Vec<Partition>,
    last_poll: Instant,
}

struct World {
    seed: u64,
    random: Rng,
    now: Instant,
    logs: BTreeMap<Partition, Log>,
    workers: Vec<Worker>,
    received: HashMap<Id, u32>,
    produced: Id,
    /// The receiver answers nothing until then.
    stalled_until: Instant,
    /// Something has happened after which repeats are allowed.
    may_repeat: bool,
    pauses: usize,
    gaps: usize,
}

impl Worker {
    fn new(seed: u64, now: Instant) -> Self {
        let limits = Limits {
            concurrency: 3,
            batch: 1,
            linger: Duration::ZERO,
            interval: None,
            retry_for: Duration::MAX,
            jobs: WINDOW,
            bytes: usize::MAX,
        };
        Self {
            member: Member::new(Duration::from_secs(5), now),
            scheduler: Scheduler::new(limits, seed, now),
            fetchers: BTreeMap::new(),
            calls: Vec::new(),
            survey_asked: None,
            survey_answered: None,
            commit: None,
            revoking: Vec::new(),
            last_poll: now,
        }
    }

    fn report_positions(&mut self) {
        for (partition, fetcher) in self
            .fetchers
            .iter()
            .filter(|(_, fetcher)| fetcher.is_assigned)
        {
            if let Some(position) = fetcher.reported {
                self.member
                    .on_position(&mut self.scheduler, partition, position);
            }
        }
    }

    fn fetch_from(&mut self, positions: Offsets) {
        for (partition, position) in positions {
            let fetcher = self.fetchers.entry(partition.clone()).or_default();
            fetcher.position = position;
            fetcher.is_assigned = true;
            fetcher.has_fetched = false;
            self.member.on_fetch_began(&partition, fetcher.reported);
        }
    }
}

impl Log {
    fn bounds(&self) -> Bounds {
        Bounds {
            start: 0,
            end: self.records.len() as i64,
            leader_epoch: Some(self.epoch),
        }
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            seed,
            random: Rng::with_seed(seed),
            now,
            logs: (0..3)
                .map(|number| {
                    (
                        Partition {
                            topic: "events".into(),
                            number,
                        },
                        Log::default(),
                    )
                })
                .collect(),
            workers: vec![Worker::new(seed, now), Worker::new(seed, now)],
            received: HashMap::new(),
            produced: 0,
            stalled_until: now,
            may_repeat: false,
            pauses: 0,
            gaps: 0,
        }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn any_partition(&mut self) -> Partition {
        self.logs
            .keys()
            .nth(self.random.usize(..self.logs.len()))
            .unwrap()
            .clone()
    }

    fn disturb(&mut self) {
        let partition = self.any_partition();
        if self.one_in(2) {
            self.produced += 1;
            let id = Some(self.produced).filter(|_| !self.one_in(8));
            let log = self.logs.get_mut(&partition).unwrap();
            log.records.push((id, log.epoch));
        }
        if self.one_in(120) {
            let is_unclean = self.one_in(2);
            let log = self.logs.get_mut(&partition).unwrap();
            log.epoch += 1;
            if is_unclean {
                log.records
                    .truncate(log.records.len().saturating_sub(self.random.usize(..12)));
            }
        }
        if self.one_in(150) {
            self.stalled_until = self.now + Duration::from_millis(self.random.u64(..4000));
        }
        if self.one_in(40)
            && let Some(owner) = self.logs[&partition].owner
            && self.workers[owner].member.is_reading()
        {
            let worker = &mut self.workers[owner];
            worker.revoking = vec![partition.clone()];
            worker
                .member
                .on_revoke(&mut worker.scheduler, vec![partition], self.now);
            self.perform(owner);
        }
        // Only some schedules have crashes, so that the others show that nothing else repeats.
        if self.seed.is_multiple_of(3) && self.one_in(200) {
            let crashed = self.random.usize(..2);
            self.workers[crashed] = Worker::new(self.seed, self.now);
            self.logs
                .values_mut()
                .for_each(|log| _ = log.owner.take_if(|owner| *owner == crashed));
            self.may_repeat = true;
        }
    }

    fn step(&mut self, number: usize) {
        self.now += STEP;
        let partition = self.any_partition();
        let taker = self.random.usize(..2);
        let worker = &mut self.workers[taker];
        let log = self.logs.get_mut(&partition).unwrap();
        if log.owner.is_none() && worker.member.is_reading() {
            log.owner = Some(taker);
            worker.member.on_assign(&worker.scheduler, vec![partition]);
        }
        for index in 0..self.workers.len() {
            self.perform(index);
            if number.is_multiple_of(4) {
                self.tick(index, number.is_multiple_of(60));
            }
            self.perform(index);
            self.poll(index);
            self.deliver(index);
            self.answer_survey(index);
            self.answer_commit(index);
            self.perform(index);
        }
    }

    fn tick(&mut self, index: usize, has_new_bounds: bool) {
        let worker = &mut self.workers[index];
        if has_new_bounds {
            worker.member.on_bounds(
                &self
                    .logs
                    .iter()
                    .map(|(partition, log)| (partition.clone(), log.bounds()))
                    .collect(),
            );
        }
        worker.report_positions();
        worker.member.on_tick(&worker.scheduler, None, self.now);
    }

    fn poll(&mut self, index: usize) {
        for _ in 0..self.random.usize(1..6) {
            let partition = self.any_partition();
            let worker = &mut self.workers[index];
            if !worker.member.may_poll(&worker.scheduler, self.now) {
                break;
            }
            worker.last_poll = self.now;
            let fetcher = worker.fetchers.get_mut(&partition);
            let Some(fetcher) = fetcher.filter(|fetcher| fetcher.is_assigned && !fetcher.is_paused)
            else {
                continue;
            };
            let log = &self.logs[&partition];
            let offset = fetcher.position;
            if offset > log.bounds().end {
                worker.report_positions();
                worker.member.on_offset_out_of_range();
                break;
            }
            let Some(&(id, epoch)) = log.records.get(offset as usize) else {
                continue;
            };
            fetcher.position += 1;
            fetcher.has_fetched = true;
            fetcher.reported = Some(fetcher.position);
            let Some(id) = id else { continue };

            let record = Fetched {
                topic: "events",
                partition: partition.number,
                offset,
                leader_epoch: Some(epoch),
            };
            if let Some(state) = worker.member.on_record(&mut worker.scheduler, &record) {
                let assignment = state.assignment;
                let job = Job {
                    key: Some(id as u64 % 4),
                    mark: 0,
                    payload: id,
                };
                worker.scheduler.admit(
                    assignment,
                    RecordInfo {
                        offset,
                        bytes: 1,
                        time: None,
                    },
                    [job],
                );
                worker
                    .member
                    .on_admitted(&worker.scheduler, assignment, self.now);
            }
        }

        let worker = &mut self.workers[index];
        if !worker.member.is_reading() {
            worker.last_poll = self.now;
        }
        let unpolled = self.now - worker.last_poll;
        assert!(
            unpolled < Duration::from_secs(3),
            "seed {}: a stalled sink keeps its group",
            self.seed
        );
        assert!(
            worker.scheduler.jobs() <= 3 * WINDOW,
            "seed {}: a backlog waits in Kafka",
            self.seed
        );
    }

    fn deliver(&mut self, index: usize) {
        let worker = &mut self.workers[index];
        while let Some(call) = worker.scheduler.next_call(self.now) {
            call.payloads()
                .for_each(|id| *self.received.entry(*id).or_default() += 1);
            worker.calls.push(call);
        }
        if worker.calls.is_empty() || self.now < self.stalled_until {
            return;
        }
        let call = worker
            .calls
            .swap_remove(self.random.usize(..worker.calls.len()));
        for concluded in worker.scheduler.settle(
            call,
            vec![Attempted::Verdict(Ok(Done::default()))],
            self.now,
        ) {
            worker.scheduler.release(concluded.pending);
        }
    }

    /// The answer takes a moment to arrive, in which the logs can change again.
    fn answer_survey(&mut self, index: usize) {
        let worker = &mut self.workers[index];
        if let Some(survey) = worker.survey_answered.take() {
            worker
                .member
                .on_survey(&mut worker.scheduler, survey, self.now);
        }
        let Some(request) = worker.survey_asked.take() else {
            return;
        };
        let logs = || {
            request
                .partitions
                .iter()
                .map(|partition| (partition.clone(), &self.logs[partition]))
        };
        let committed = logs()
            .filter_map(|(partition, log)| Some((partition, log.commit.clone()?)))
            .collect();
        let mut cuts = Offsets::new();
        for (partition, read) in request.read_so_far(&committed) {
            let records = &self.logs[&partition].records;
            let unchanged = records
                .iter()
                .take_while(|(_, epoch)| Some(*epoch) <= read.leader_epoch)
                .count() as i64;
            if read.leader_epoch.is_some() && unchanged < read.next {
                cuts.insert(partition, unchanged);
            }
        }
        worker.survey_answered = Some(Survey {
            committed,
            bounds: logs()
                .map(|(partition, log)| (partition, log.bounds()))
                .collect(),
            cuts,
            beginnings: logs().map(|(partition, _)| (partition, 0)).collect(),
        });
    }

    fn answer_commit(&mut self, index: usize) {
        if self.one_in(2) {
            return;
        }
        let fails = self.one_in(6);
        let worker = &mut self.workers[index];
        let Some(entries) = worker.commit.take() else {
            return;
        };
        // The broker refuses a round from before a rebalance.
        if fails
            || entries
                .iter()
                .any(|entry| self.logs[&entry.partition].owner != Some(index))
        {
            return worker.member.on_commit(None, self.now);
        }
        let mut results = Vec::new();
        for entry in entries {
            let log = self.logs.get_mut(&entry.partition).unwrap();
            let Some(result) = entry.decide(log.commit.is_some()) else {
                continue;
            };
            if let CommitResult::Written(checkpoint) = &result {
                let leader_epoch = entry.leader_epoch;
                log.commit = Some(Commit {
                    offset: checkpoint.offset(),
                    metadata: checkpoint.encode(),
                    leader_epoch,
                });
            }
            results.push((entry.assignment, result));
        }
        worker.member.on_commit(Some(results), self.now);
    }

    fn perform(&mut self, index: usize) {
        let worker = &mut self.workers[index];
        while let Some(action) = worker.member.next_action(&mut worker.scheduler, self.now) {
            match action {
                Action::Survey(request) => worker.survey_asked = Some(request),
                // The client has broken, so the worker reports where that stands, and leaves.
                Action::Seek(_) if self.random.u8(..4) == 0 => {
                    worker.report_positions();
                    worker.revoking = worker
                        .member
                        .partitions()
                        .map(|state| state.partition.clone())
                        .collect();
                    worker.member.on_revoke(
                        &mut worker.scheduler,
                        worker.revoking.clone(),
                        self.now,
                    );
                }
                Action::Assign(positions) | Action::Seek(positions) => worker.fetch_from(positions),
                Action::Unassign => {
                    for partition in worker.revoking.drain(..) {
                        let fetcher = worker.fetchers.get_mut(&partition).unwrap();
                        assert!(
                            !fetcher.is_paused,
                            "seed {}: no pause outlasts its assignment",
                            self.seed
                        );
                        // librdkafka forgets the position when it has stopped fetching. A seek does not wait for that.
                        *fetcher = Fetcher::default();
                        self.logs.get_mut(&partition).unwrap().owner = None;
                    }
                }
                Action::Commit(entries) => {
                    // This is the latest that the client can drop a position from before a seek.
                    for fetcher in worker
                        .fetchers
                        .values_mut()
                        .filter(|fetcher| !fetcher.has_fetched)
                    {
                        fetcher.reported = None;
                    }
                    assert!(
                        worker.commit.replace(entries).is_none(),
                        "seed {}: one commit at a time",
                        self.seed
                    );
                }
                Action::Pause(partition) => {
                    self.pauses += 1;
                    worker.fetchers.get_mut(&partition).unwrap().is_paused = true;
                }
                Action::Resume(partition, position) => {
                    let fetcher = worker.fetchers.get_mut(&partition).unwrap();
                    fetcher.is_paused = false;
                    fetcher.position = position;
                }
                Action::ClearPause(partition) => {
                    worker.fetchers.get_mut(&partition).unwrap().is_paused = false
                }
                Action::Report(Notice::DrainTimedOut | Notice::NotCommitted) => {
                    self.may_repeat = true
                }
                Action::Report(Notice::Gap(_)) => self.gaps += 1,
                Action::Report(Notice::NoCommit(_)) => {}
            }
        }
    }

    fn check_the_end(&self) {
        let seed = self.seed;
        for (partition, log) in &self.logs {
            for id in log.records.iter().filter_map(|(id, _)| *id) {
                assert!(
                    self.received.contains_key(&id),
                    "seed {seed}: nothing that Kafka retains is lost"
                );
            }
            let commit = log
                .commit
                .as_ref()
                .map(|commit| Checkpoint::decode(commit.offset, &commit.metadata));
            assert_eq!(
                commit,
                Some(Checkpoint::at(log.bounds().end)),
                "seed {seed}: {partition} is committed to its end"
            );
        }
        let has_repeats = self.received.values().any(|count| *count > 1);
        assert!(
            self.may_repeat || !has_repeats,
            "seed {seed}: a clean rebalance or an election repeats nothing"
        );
    }
}

#[test]
fn every_schedule_keeps_the_promises() {
    let mut pauses = 0;
    let mut gaps = 0;
    let mut without_repeats = 0;
    for seed in 0..SCHEDULES {
        let mut world = World::new(seed);
        for number in 0..2 * STEPS {
            if number < STEPS {
                world.disturb();
            }
            world.step(number);
        }
        world.check_the_end();
        pauses += world.pauses;
        gaps += world.gaps;
        without_repeats += u64::from(!world.may_repeat);
    }
    assert!(
        pauses > 100 && gaps > 100 && without_repeats > SCHEDULES / 2,
        "{pauses} {gaps} {without_repeats}"
    );
}
