//! One scheduler with one partition, a receiver that answers as a test says, and a Kafka that acknowledges at once.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use eventfan_core::Verdict;

use crate::scheduler::*;

/// A job's payload is its offset.
pub struct Bench {
    pub scheduler: Scheduler<i64>,
    pub assignment: AssignmentId,
    pub now: Instant,
    /// How long a call takes that succeeds.
    pub success_takes: Duration,
    pub failure_takes: Duration,
    /// One failure is the verdict on its whole batch.
    pub fails_whole_batches: bool,
    /// When each job was attempted.
    pub attempts: Vec<(Duration, i64)>,
    pub probes: usize,
    pub delivered: Vec<i64>,
    pub dead: Vec<i64>,
    pub ever_parked: HashSet<i64>,
    start: Instant,
    /// The records that are yet to be read: when each is produced, and its key.
    backlog: VecDeque<(Instant, u64)>,
    next_offset: i64,
    /// Each with when it ends.
    calls: Vec<(Instant, Call<i64>, Vec<Verdict>)>,
}

impl Bench {
    /// Job `n` lies at offset `n`, and has the `n`th key.
    pub fn new(limits: Limits, keys: impl IntoIterator<Item = u64>) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(limits, 1, now);
        let assignment = scheduler.assign(&Checkpoint::at(0), Lot::default(), now);
        let mut bench = Self {
            scheduler,
            assignment,
            now,
            success_takes: Duration::ZERO,
            failure_takes: Duration::ZERO,
            fails_whole_batches: false,
            attempts: Vec::new(),
            probes: 0,
            delivered: Vec::new(),
            dead: Vec::new(),
            ever_parked: HashSet::new(),
            start: now,
            backlog: VecDeque::new(),
            next_offset: 0,
            calls: Vec::new(),
        };
        bench.produce(keys, Duration::ZERO);
        bench
    }

    /// Adds records to the log, from now on and this far apart.
    pub fn produce(&mut self, keys: impl IntoIterator<Item = u64>, interval: Duration) {
        for (number, key) in (0..).zip(keys) {
            self.backlog.push_back((self.now + interval * number, key));
        }
    }

    pub fn admit(&mut self, offset: i64, key: u64) {
        let job = Job {
            key: Some(key),
            mark: 0,
            rank: 0,
            payload: offset,
        };
        let record = RecordInfo {
            offset,
            bytes: 1,
            time: None,
        };
        self.scheduler
            .admit(self.assignment, record, [job], self.now);
    }

    pub fn attempts_at(&self, job: i64) -> Vec<Duration> {
        let own = self.attempts.iter().filter(|(_, other)| *other == job);
        own.map(|(time, _)| *time).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call<i64>> {
        self.calls.iter().map(|(_, call, _)| call)
    }

    pub fn run(&mut self, duration: Duration, answer: impl Fn(i64) -> Verdict) {
        let end = self.now + duration;
        while self.now < end {
            let has_progressed =
                self.do_chore() || self.read() || self.begin_call(&answer) || self.end_call();
            if !has_progressed {
                self.now = self.wake_at().unwrap_or(end).min(end);
            }
        }
    }

    fn wake_at(&self) -> Option<Instant> {
        let next_record = self.backlog.front().map(|(time, _)| *time);
        let timers = [
            next_record.filter(|time| *time > self.now),
            self.scheduler.next_call_at(self.now),
            self.scheduler.next_chore_at(),
        ];
        let endings = self.calls.iter().map(|(end, ..)| *end);
        let wake_at = timers.into_iter().flatten().chain(endings).min()?;
        assert!(wake_at > self.now, "an idle scheduler sleeps");
        Some(wake_at)
    }

    fn read(&mut self) -> bool {
        if self.scheduler.is_stocked() || self.scheduler.fullness(self.assignment) >= 1.0 {
            return false;
        }
        let Some((_, key)) = self.backlog.pop_front_if(|(time, _)| *time <= self.now) else {
            return false;
        };
        self.admit(self.next_offset, key);
        self.next_offset += 1;
        true
    }

    pub fn do_chore(&mut self) -> bool {
        match self.scheduler.next_chore(self.now).unwrap() {
            Some(Chore::Park(parking)) => {
                self.ever_parked.insert(parking.payload);
                self.scheduler.release(parking.pending);
            }
            Some(Chore::Revive(revival)) => {
                let job = revival.slip.offset;
                self.scheduler.revive(revival, job, 1, self.now);
            }
            Some(Chore::Clear(pending, _)) => self.scheduler.release(pending),
            Some(Chore::Continue) => {}
            None => return false,
        }
        true
    }

    fn begin_call(&mut self, answer: impl Fn(i64) -> Verdict) -> bool {
        let Some(call) = self.scheduler.next_call(self.now) else {
            return false;
        };
        self.probes += usize::from(call.is_probe);
        let mut verdicts = Vec::new();
        for &job in call.payloads() {
            self.attempts.push((self.now - self.start, job));
            verdicts.push(answer(job));
        }
        let mut takes = self.success_takes;
        if let Some(failure) = verdicts.iter().find(|verdict| verdict.is_err()).cloned() {
            takes = self.failure_takes;
            if self.fails_whole_batches {
                verdicts.fill(failure);
            }
        }
        self.calls.push((self.now + takes, call, verdicts));
        true
    }

    fn end_call(&mut self) -> bool {
        let Some(place) = self.calls.iter().position(|(end, ..)| *end <= self.now) else {
            return false;
        };
        let (_, call, verdicts) = self.calls.remove(place);
        let outcomes = verdicts.into_iter().map(Attempted::Verdict).collect();
        for ended in self.scheduler.settle(call, outcomes, self.now) {
            match ended.verdict {
                Ok(_) => self.delivered.push(ended.payload),
                Err(_) => self.dead.push(ended.payload),
            }
            self.scheduler.release(ended.pending);
        }
        true
    }
}
