//! The scheduler's queues: which job goes next, and when.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::checkpoint::Checkpoint;
use super::health::{Failures, Gate, Health};
use super::job::{AssignmentId, Call, Job, Ticket};
use super::offsets::{OffsetTracker, RecordInfo};
use crate::pace::Pace;

/// Records are read for this many calls at a time. A quick receiver answers in between, so it needs few connections.
const STRIDE: usize = 32;

#[derive(Debug, Clone)]
pub struct Limits {
    /// Calls at once.
    pub concurrency: usize,
    /// Jobs in a call.
    pub batch: usize,
    /// How long a job waits for its batch to fill.
    pub linger: Duration,
    /// The least time between jobs, unless the scheduler [shares](Scheduler::share_pace) a pace.
    pub interval: Option<Duration>,
    /// Each job's budget for retries.
    pub retry_for: Duration,
    /// Unfinished jobs in memory.
    pub jobs: usize,
    /// The bytes of their records.
    pub bytes: usize,
}

type Queue<T> = VecDeque<Box<Ticket<T>>>;

pub(super) struct PartitionJobs<T> {
    pub(super) offsets: OffsetTracker,
    /// The keys that have a job under way, with the jobs behind it.
    pub(super) lanes: FxHashMap<u64, Queue<T>>,
    /// Jobs in calls, and pending reports.
    pub(super) busy: usize,
    /// While the partition drains: the jobs that would have been sent.
    frozen: Option<Queue<T>>,
}

pub struct Scheduler<T> {
    pub(super) limits: Limits,
    pub(super) partitions: FxHashMap<AssignmentId, PartitionJobs<T>>,
    pub(super) ready: Queue<T>,
    /// By the time of the next attempt.
    pub(super) waiting: BTreeMap<(Instant, u64), Box<Ticket<T>>>,
    /// Since when a batch that is not full has been ready.
    gathering_since: Option<Instant>,
    pub(super) health: Health,
    pub(super) pace: Pace,
    pub(super) calls: usize,
    pub(super) jobs: usize,
    pub(super) bytes: usize,
    pub(super) serial: u64,
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits, seed: u64, now: Instant) -> Self {
        Self {
            partitions: FxHashMap::default(),
            ready: Queue::new(),
            waiting: BTreeMap::new(),
            gathering_since: None,
            health: Health::new(seed, now),
            pace: Pace::new(limits.interval, now),
            calls: 0,
            jobs: 0,
            bytes: 0,
            serial: 0,
            limits,
        }
    }

    /// Takes its turns from a rate that others use too.
    pub fn share_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    /// Takes on a partition. Its records must follow in order, from the checkpoint's offset.
    pub fn assign(&mut self, checkpoint: &Checkpoint) -> AssignmentId {
        self.serial += 1;
        let partition = PartitionJobs {
            offsets: OffsetTracker::new(checkpoint),
            lanes: FxHashMap::default(),
            busy: 0,
            frozen: None,
        };
        self.partitions.insert(AssignmentId(self.serial), partition);
        AssignmentId(self.serial)
    }

    /// Forgets a partition. Its calls that are still out count for nothing.
    pub fn revoke(&mut self, assignment: AssignmentId, now: Instant) {
        self.health.tick(now);
        let (jobs, bytes) = self
            .partitions
            .remove(&assignment)
            .map_or((0, 0), |partition| partition.offsets.open_parts_and_bytes());
        self.jobs -= jobs;
        self.bytes -= bytes;
        // If the partition came back, one bad event would count as a second.
        self.health.count_afresh();
        self.ready.retain(|ticket| ticket.assignment != assignment);
        self.waiting
            .retain(|_, ticket| ticket.assignment != assignment);
    }

    pub fn offsets(&self, assignment: AssignmentId) -> &OffsetTracker {
        &self.partitions[&assignment].offsets
    }

    /// Takes a record's jobs, except those that were finished under an earlier assignment.
    pub fn admit(
        &mut self,
        assignment: AssignmentId,
        record: RecordInfo,
        jobs: impl IntoIterator<Item = Job<T>>,
    ) {
        self.add_jobs(assignment, record, jobs);
        self.advance(assignment, record.offset + 1);
    }

    /// The consumer has reached `position` with no more records to show.
    pub fn advance(&mut self, assignment: AssignmentId, position: i64) {
        self.partition(assignment).offsets.advance(position);
    }

    /// How full the window is for a partition. At 1 or more, read no further record of it.
    pub fn fullness(&self, assignment: AssignmentId) -> f64 {
        let of_memory = (self.jobs as f64 / self.limits.jobs as f64)
            .max(self.bytes as f64 / self.limits.bytes as f64);
        of_memory.max(self.offsets(assignment).commit_fullness())
    }

    /// How many jobs to admit before seeing to the calls.
    pub fn stride(&self) -> usize {
        self.limits.batch.min(self.limits.jobs) * STRIDE
    }

    /// Whether enough is ready to keep a working sink busy. Reading further ahead would only take memory and cache.
    pub fn is_stocked(&self, now: Instant) -> bool {
        let Limits {
            batch, concurrency, ..
        } = self.limits;
        let enough = batch
            .saturating_mul(concurrency - self.calls)
            .saturating_add(concurrency.min(STRIDE));
        self.ready.len() >= enough && matches!(self.health.gate(now), Gate::Open)
    }

    /// Whether the sink could take more than the window has for it.
    pub fn is_starved(&self, now: Instant) -> bool {
        self.ready.is_empty()
            && self.calls < self.limits.concurrency
            && !matches!(self.health.gate(now), Gate::Closed(_))
    }

    /// How many jobs are unfinished.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// Whether none of a partition's jobs is in a call or being reported.
    pub fn is_quiet(&self, assignment: AssignmentId) -> bool {
        self.partitions[&assignment].busy == 0
    }

    /// Stops, or resumes, starting a partition's jobs.
    pub fn set_frozen(&mut self, assignment: AssignmentId, frozen: bool) {
        let held_back = std::mem::replace(
            &mut self.partition(assignment).frozen,
            frozen.then(Queue::new),
        );
        self.ready.extend(held_back.into_iter().flatten());
    }

    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        self.health.tick(now);
        self.health.set_paused(paused);
    }

    /// The next call to make, if one is due.
    pub fn next_call(&mut self, now: Instant) -> Option<Call<T>> {
        while let Some(due) = self
            .waiting
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            self.ready.push_back(due.remove());
        }
        if self.ready.is_empty() {
            self.gathering_since = None;
        } else {
            self.gathering_since.get_or_insert(now);
        }
        if self.sends_at(now)? > now {
            return None;
        }
        let is_probe = matches!(self.health.gate(now), Gate::Probe);
        let mut tickets = Vec::new();
        let most = if is_probe { 1 } else { self.limits.batch };
        while tickets.len() < most && self.pace.next_turn() <= now {
            let Some(mut ticket) = self.take_ready(is_probe) else {
                break;
            };
            ticket.attempts += 1;
            self.pace.take(now);
            tickets.push(ticket);
        }
        // Jobs that only the rate held back have lingered already.
        if tickets.len() == self.limits.batch || self.ready.is_empty() {
            self.gathering_since = None;
        }
        if tickets.is_empty() {
            return None;
        }
        if is_probe {
            self.health.begin_probe();
        }
        self.calls += 1;
        Some(Call { tickets, is_probe })
    }

    /// When [`next_call`](Self::next_call), having given `None`, may next give more with nothing else changed.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        self.sends_at(now)
            .into_iter()
            .chain(self.waiting.first_key_value().map(|((due, _), _)| *due))
            .min()
    }

    /// When the jobs that are ready may go.
    fn sends_at(&self, now: Instant) -> Option<Instant> {
        if self.ready.is_empty() || self.calls >= self.limits.concurrency {
            return None;
        }
        let opens_at = match self.health.gate(now) {
            Gate::Closed(until) => until?,
            _ if self.ready.len() >= self.limits.batch => now,
            _ => self.gathering_since.unwrap_or(now) + self.limits.linger,
        };
        Some(opens_at.max(self.pace.next_turn()))
    }

    /// A probe is the least-tried job, so that one bad event cannot keep the sink looking dead.
    fn take_ready(&mut self, least_tried: bool) -> Option<Box<Ticket<T>>> {
        loop {
            let least = || (0..self.ready.len()).min_by_key(|place| self.ready[*place].attempts);
            let ticket = self.ready.remove(if least_tried { least()? } else { 0 })?;
            let partition = self.partition(ticket.assignment);
            match &mut partition.frozen {
                Some(held_back) => held_back.push_back(ticket),
                None => {
                    partition.busy += 1;
                    return Some(ticket);
                }
            }
        }
    }

    pub(super) fn add_jobs(
        &mut self,
        assignment: AssignmentId,
        record: RecordInfo,
        jobs: impl IntoIterator<Item = Job<T>>,
    ) {
        let partition = self
            .partitions
            .get_mut(&assignment)
            .expect("the partition is assigned");
        for job in jobs {
            if partition.offsets.was_part_finished(record.offset, job.mark) {
                continue;
            }
            self.jobs += 1;
            self.bytes += partition.offsets.open_part(record).unwrap_or(0);
            let ticket = Box::new(Ticket {
                job,
                assignment,
                offset: record.offset,
                attempts: 0,
                failures: Failures::default(),
            });
            match ticket.job.key.map(|key| partition.lanes.entry(key)) {
                Some(Entry::Occupied(lane)) => lane.into_mut().push_back(ticket),
                Some(Entry::Vacant(lane)) => {
                    lane.insert(Queue::new());
                    self.ready.push_back(ticket);
                }
                None => self.ready.push_back(ticket),
            }
        }
    }

    pub(super) fn partition(&mut self, assignment: AssignmentId) -> &mut PartitionJobs<T> {
        self.partitions
            .get_mut(&assignment)
            .expect("the partition is assigned")
    }
}
