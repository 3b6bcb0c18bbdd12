//! Decides what one sink is sent, and when. It has no I/O: records, verdicts and the time go in, and calls and
//! checkpoints come out.
//!
//! A job goes from its key's lane to `ready`, out in a [`Call`], and back through [`Scheduler::settle`]. From there it
//! goes to `waiting` for a retry, or ends in a [`Hold`] that keeps its record unfinished until it has been reported.

mod checkpoint;
mod health;
mod ledger;
mod pace;
mod settle;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use self::checkpoint::Checkpoint;
use self::health::{Failures, Gate, Health};
pub use self::ledger::{Ledger, RecordInfo};
pub use self::pace::Pace;
pub use self::settle::{Concluded, Hold, Outcome};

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
    /// The least time between jobs.
    pub interval: Option<Duration>,
    /// Each job's budget for retries.
    pub retry_for: Duration,
    /// Unfinished jobs in memory.
    pub jobs: usize,
    /// The bytes of their records.
    pub bytes: usize,
}

/// One assignment of one partition. It is never reused, which fences what comes back after a revocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Claim(u64);

/// One delivery.
pub struct Job<T> {
    /// Jobs of a partition that share a key run one after another.
    pub key: Option<u64>,
    /// Tells this job from its record's others, on every worker.
    pub mark: u64,
    pub payload: T,
}

struct Ticket<T> {
    job: Job<T>,
    claim: Claim,
    offset: i64,
    attempts: u32,
    failures: Failures,
}

/// Jobs to attempt together.
pub struct Call<T> {
    tickets: Vec<Box<Ticket<T>>>,
    is_probe: bool,
}

impl<T> Call<T> {
    pub fn payloads(&self) -> impl Iterator<Item = &T> {
        self.tickets.iter().map(|ticket| &ticket.job.payload)
    }

    /// Those that have been attempted before.
    pub fn retried_payloads(&mut self) -> impl Iterator<Item = &mut T> {
        self.tickets.iter_mut().filter(|ticket| ticket.attempts > 1).map(|ticket| &mut ticket.job.payload)
    }
}

type Queue<T> = VecDeque<Box<Ticket<T>>>;

struct Assignment<T> {
    ledger: Ledger,
    /// The keys that have a job under way, with the jobs behind it.
    lanes: FxHashMap<u64, Queue<T>>,
    /// Jobs in calls, and holds.
    busy: usize,
    /// While the partition drains: the jobs that would have been sent.
    frozen: Option<Queue<T>>,
}

pub struct Scheduler<T> {
    limits: Limits,
    assignments: FxHashMap<Claim, Assignment<T>>,
    ready: Queue<T>,
    /// By the time of the next attempt.
    waiting: BTreeMap<(Instant, u64), Box<Ticket<T>>>,
    /// Since when a batch that is not full has been ready.
    gathering_since: Option<Instant>,
    health: Health,
    pace: Pace,
    calls: usize,
    jobs: usize,
    bytes: usize,
    serial: u64,
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits, seed: u64, now: Instant) -> Self {
        Self {
            assignments: FxHashMap::default(),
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

    /// Takes on a partition. Its records must follow in order, from the checkpoint's offset.
    pub fn assign(&mut self, checkpoint: &Checkpoint) -> Claim {
        self.serial += 1;
        let assignment =
            Assignment { ledger: Ledger::new(checkpoint), lanes: FxHashMap::default(), busy: 0, frozen: None };
        self.assignments.insert(Claim(self.serial), assignment);
        Claim(self.serial)
    }

    /// Forgets a partition. Its calls that are still out count for nothing.
    pub fn revoke(&mut self, claim: Claim, now: Instant) {
        self.health.tick(now);
        let (jobs, bytes) = self.assignments.remove(&claim).map_or((0, 0), |assignment| assignment.ledger.held());
        self.jobs -= jobs;
        self.bytes -= bytes;
        // If the partition came back, one bad event would count as a second.
        self.health.count_afresh();
        self.ready.retain(|ticket| ticket.claim != claim);
        self.waiting.retain(|_, ticket| ticket.claim != claim);
    }

    pub fn ledger(&self, claim: Claim) -> &Ledger {
        &self.assignments[&claim].ledger
    }

    /// Takes a record's jobs, except those that were finished under an earlier assignment.
    pub fn admit(&mut self, claim: Claim, record: RecordInfo, jobs: impl IntoIterator<Item = Job<T>>) {
        self.add_jobs(claim, record, jobs);
        self.advance(claim, record.offset + 1);
    }

    /// The consumer has reached `position` with no more records to show.
    pub fn advance(&mut self, claim: Claim, position: i64) {
        self.assignment(claim).ledger.advance(position);
    }

    /// How full the window is for a partition. At 1 or more, read no further record of it.
    pub fn fill(&self, claim: Claim) -> f64 {
        let of_memory = (self.jobs as f64 / self.limits.jobs as f64).max(self.bytes as f64 / self.limits.bytes as f64);
        of_memory.max(self.ledger(claim).fill())
    }

    /// How many jobs to admit before seeing to the calls.
    pub fn stride(&self) -> usize {
        self.limits.batch.min(self.limits.jobs) * STRIDE
    }

    /// Whether enough is ready to keep a working sink busy. Reading further ahead would only take memory and cache.
    pub fn is_stocked(&self, now: Instant) -> bool {
        let Limits { batch, concurrency, .. } = self.limits;
        let enough = batch.saturating_mul(concurrency - self.calls).saturating_add(concurrency.min(STRIDE));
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
    pub fn is_quiet(&self, claim: Claim) -> bool {
        self.assignments[&claim].busy == 0
    }

    /// Stops, or resumes, starting a partition's jobs.
    pub fn set_frozen(&mut self, claim: Claim, frozen: bool) {
        let held_back = std::mem::replace(&mut self.assignment(claim).frozen, frozen.then(Queue::new));
        self.ready.extend(held_back.into_iter().flatten());
    }

    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        self.health.tick(now);
        self.health.set_paused(paused);
    }

    /// The next call to make, if one is due.
    pub fn next_call(&mut self, now: Instant) -> Option<Call<T>> {
        while let Some(due) = self.waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            self.ready.push_back(due.remove());
        }
        self.gathering_since = self.gathering_since.or(Some(now)).filter(|_| !self.ready.is_empty());
        if self.sends_at(now)? > now {
            return None;
        }
        let is_probe = matches!(self.health.gate(now), Gate::Probe);
        let mut tickets = Vec::new();
        while tickets.len() < if is_probe { 1 } else { self.limits.batch } && self.pace.next_turn() <= now {
            let Some(mut ticket) = self.take_ready(is_probe) else { break };
            ticket.attempts += 1;
            self.pace.take(now);
            tickets.push(ticket);
        }
        // Jobs that only the rate held back have lingered already.
        self.gathering_since.take_if(|_| tickets.len() == self.limits.batch || self.ready.is_empty());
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
        self.sends_at(now).into_iter().chain(self.waiting.first_key_value().map(|((due, _), _)| *due)).min()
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
            let assignment = self.assignment(ticket.claim);
            match &mut assignment.frozen {
                Some(held_back) => held_back.push_back(ticket),
                None => {
                    assignment.busy += 1;
                    return Some(ticket);
                }
            }
        }
    }

    fn add_jobs(&mut self, claim: Claim, record: RecordInfo, jobs: impl IntoIterator<Item = Job<T>>) {
        let assignment = self.assignments.get_mut(&claim).expect("the partition is assigned");
        for job in jobs {
            if assignment.ledger.was_part_finished(record.offset, job.mark) {
                continue;
            }
            self.jobs += 1;
            self.bytes += assignment.ledger.open_part(record).unwrap_or(0);
            let ticket =
                Box::new(Ticket { job, claim, offset: record.offset, attempts: 0, failures: Failures::default() });
            match ticket.job.key.map(|key| assignment.lanes.entry(key)) {
                Some(Entry::Occupied(lane)) => lane.into_mut().push_back(ticket),
                lane => {
                    lane.map(Entry::or_default);
                    self.ready.push_back(ticket);
                }
            }
        }
    }

    fn assignment(&mut self, claim: Claim) -> &mut Assignment<T> {
        self.assignments.get_mut(&claim).expect("the partition is assigned")
    }
}
