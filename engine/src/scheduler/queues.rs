//! The scheduler's state, and how jobs come into it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use chrono::Utc;
use eventfan_core::Failure;
use rustc_hash::FxHashMap;

use super::checkpoint::Checkpoint;
use super::health::Health;
use super::job::{AssignmentId, Job, Origin, Place, Remand, Ticket, Timer};
use super::lot::Lot;
use super::offsets::{OffsetTracker, RecordInfo};
use super::tries::{Moment, Tries};
use crate::pace::Pace;

/// A working sink has this many jobs ready beyond those that its free slots can take.
const STOCK: usize = 32;

#[derive(Debug, Clone)]
pub struct Limits {
    /// Calls at once.
    pub concurrency: usize,
    /// Further calls, which have given up their slots to wait for lookups.
    pub waiting_calls: usize,
    /// Jobs in a call.
    pub batch: usize,
    /// How long a job waits for its batch to fill.
    pub linger: Duration,
    /// Each job's budget for retries.
    pub retry_for: Duration,
    /// Unfinished jobs in memory.
    pub jobs: usize,
    /// The bytes of their records.
    pub bytes: usize,
    /// Parked jobs. A replay has `None`: it parks nothing, and gives a job up when its budget is spent.
    pub parked: Option<usize>,
}

pub(super) type Queue<T> = VecDeque<Box<Ticket<T>>>;
pub(super) struct PartitionJobs<T> {
    pub offsets: OffsetTracker,
    /// The keys that have a job under way in the window, with the jobs behind it.
    pub lanes: FxHashMap<u64, Queue<T>>,
    pub lot: Lot,
    /// Where in `blocked` each key has its job.
    pub blocked: FxHashMap<u64, Timer>,
    /// Jobs in calls, errands, and pending reports.
    pub busy: usize,
    /// While the partition drains: the jobs that would have been sent.
    pub frozen: Option<Queue<T>>,
    /// At the end of a drain: the jobs up to this offset are parked untried.
    pub parks_until: Option<i64>,
    /// It stands in for the last failure of a job that another worker parked.
    pub assigned_at: Moment,
}

/// Work on a lot, which can fail and so is left to [`Scheduler::next_chore`].
pub(super) enum Errand<T> {
    /// The job is first in its lane. See whether its key has parked jobs.
    Check(Box<Ticket<T>>),
    Park {
        ticket: Box<Ticket<T>>,
        due: Instant,
        failure: Option<Failure>,
    },
    /// The parked job has ended, so its successor may go, with what it inherits.
    Vacate(Place, Option<Tries>),
    ClearRows {
        offset: i64,
        mark: u64,
    },
}

pub struct Scheduler<T> {
    pub(super) limits: Limits,
    pub(super) partitions: FxHashMap<AssignmentId, PartitionJobs<T>>,
    /// Jobs for their first attempt.
    pub(super) ready: Queue<T>,
    /// Jobs that have failed, and are due.
    pub(super) retries: Queue<T>,
    /// By the time of the next attempt.
    pub(super) waiting: BTreeMap<Timer, Box<Ticket<T>>>,
    /// Jobs in the window that wait for a parked job of their key, by when they may be parked behind it.
    pub(super) blocked: BTreeMap<Timer, Box<Ticket<T>>>,
    pub(super) errands: VecDeque<(AssignmentId, Errand<T>)>,
    pub(super) remands: Vec<Remand>,
    /// The memory of revived jobs: of the untried, and of the retries.
    pub(super) revived_bytes: [Arc<AtomicUsize>; 2],
    /// Since when a batch that is not full has been ready.
    pub(super) gathering_since: Option<Instant>,
    pub(super) health: Health,
    pub(super) pace: Pace,
    /// A call needs a turn of this as well.
    pub(super) own_pace: Pace,
    pub(super) calls: usize,
    pub(super) retry_calls: usize,
    pub(super) fresh_calls_in_a_row: usize,
    pub(super) jobs: usize,
    pub(super) bytes: usize,
    pub(super) parked: usize,
    pub(super) finished_jobs: u64,
    pub(super) freezes: u64,
    pub(super) serial: u64,
    /// One moment by both clocks, since a parked job's time must mean something to other workers.
    pub(super) epoch: (Instant, i64),
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits, seed: u64, now: Instant) -> Self {
        Self {
            partitions: FxHashMap::default(),
            ready: Queue::new(),
            retries: Queue::new(),
            waiting: BTreeMap::new(),
            blocked: BTreeMap::new(),
            errands: VecDeque::new(),
            remands: Vec::new(),
            revived_bytes: Default::default(),
            gathering_since: None,
            health: Health::new(seed, now),
            pace: Pace::new(None, now),
            own_pace: Pace::new(None, now),
            calls: 0,
            retry_calls: 0,
            fresh_calls_in_a_row: 0,
            jobs: 0,
            bytes: 0,
            parked: 0,
            finished_jobs: 0,
            freezes: 0,
            serial: 0,
            epoch: (now, Utc::now().timestamp_millis()),
            limits,
        }
    }

    /// Takes its turns from a rate that others use too.
    pub fn share_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    /// Keeps to a rate of its own, within the one that it shares.
    pub fn slow_down_to(&mut self, pace: Pace) {
        self.own_pace = pace;
    }

    /// Says what the wall clock shows at this instant, in milliseconds since 1970.
    pub fn set_wall_clock(&mut self, now: Instant, millis: i64) {
        self.epoch = (now, millis);
    }

    pub fn limits_mut(&mut self) -> &mut Limits {
        &mut self.limits
    }

    /// Takes on a partition and what is parked for it. Its records must follow in order, from the checkpoint's offset.
    pub fn assign(&mut self, checkpoint: &Checkpoint, lot: Lot, now: Instant) -> AssignmentId {
        self.serial += 1;
        self.parked += lot.len();
        self.health.tick(now);
        let partition = PartitionJobs {
            offsets: OffsetTracker::new(checkpoint),
            lanes: FxHashMap::default(),
            lot,
            blocked: FxHashMap::default(),
            busy: 0,
            frozen: None,
            parks_until: None,
            assigned_at: self.health.moment(),
        };
        self.partitions.insert(AssignmentId(self.serial), partition);
        AssignmentId(self.serial)
    }

    /// Forgets a partition. Its calls that are still out count for nothing.
    pub fn revoke(&mut self, assignment: AssignmentId) {
        let Some(partition) = self.partitions.remove(&assignment) else {
            return;
        };
        let (jobs, bytes) = partition.offsets.open_parts_and_bytes();
        self.jobs -= jobs;
        self.bytes -= bytes;
        self.parked -= partition.lot.len();
        self.errands.retain(|(owner, _)| *owner != assignment);
        self.extract(|ticket| ticket.assignment == assignment);
    }

    /// Takes the chosen jobs out of the queues in which they wait for a call.
    pub(super) fn extract(&mut self, is_chosen: impl Fn(&Ticket<T>) -> bool) -> Queue<T> {
        let mut chosen = Queue::new();
        let held_back = self
            .partitions
            .values_mut()
            .filter_map(|partition| partition.frozen.as_mut());
        for queue in [&mut self.ready, &mut self.retries]
            .into_iter()
            .chain(held_back)
        {
            let (taken, left): (Queue<T>, _) =
                queue.drain(..).partition(|ticket| is_chosen(ticket));
            chosen.extend(taken);
            *queue = left;
        }
        for timers in [&mut self.waiting, &mut self.blocked] {
            let taken = timers.extract_if(.., |_, ticket| is_chosen(ticket));
            chosen.extend(taken.map(|(_, ticket)| ticket));
        }
        chosen
    }

    pub fn offsets(&self, assignment: AssignmentId) -> &OffsetTracker {
        &self.partitions[&assignment].offsets
    }

    pub fn checkpoint(&self, assignment: AssignmentId) -> Checkpoint {
        let partition = &self.partitions[&assignment];
        Checkpoint {
            parked: partition.lot.len(),
            ..partition.offsets.checkpoint()
        }
    }

    /// `None` if the partition has been revoked.
    pub fn lot(&mut self, assignment: AssignmentId) -> Option<&mut Lot> {
        Some(&mut self.partitions.get_mut(&assignment)?.lot)
    }

    /// Takes a record's jobs, except those that were finished under an earlier assignment.
    pub fn admit(
        &mut self,
        assignment: AssignmentId,
        record: RecordInfo,
        jobs: impl IntoIterator<Item = Job<T>>,
        now: Instant,
    ) {
        for job in jobs {
            self.add(assignment, record, job, now);
        }
        self.advance(assignment, record.offset + 1);
    }

    /// The consumer has reached `position` with no more records to show.
    pub fn advance(&mut self, assignment: AssignmentId, position: i64) {
        self.partition(assignment).offsets.advance(position);
    }

    /// How full the window is for a partition. At 1 or more, read no further record of it.
    pub fn fullness(&self, assignment: AssignmentId) -> f64 {
        let PartitionJobs { lot, offsets, .. } = &self.partitions[&assignment];
        // After a takeover, parked jobs wait for the records up to theirs to be read again, so those are let in.
        if self.has_parked_its_most() && !lot.reaches(offsets.read_position()) {
            return 1.0;
        }
        let of_memory = (self.jobs as f64 / self.limits.jobs as f64)
            .max(self.bytes as f64 / self.limits.bytes as f64);
        of_memory.max(offsets.commit_fullness())
    }

    /// Whether it takes no more records for that reason. Parked jobs that wait for a success in order to end lift it.
    pub fn has_parked_its_most(&self) -> bool {
        self.limits.parked.is_some_and(|most| self.parked >= most) && !self.health.wants_success
    }

    /// Whether enough is ready to keep a working sink busy. Reading further ahead would only take memory and cache.
    pub fn is_stocked(&self) -> bool {
        let Limits {
            batch, concurrency, ..
        } = self.limits;
        let enough = batch
            .saturating_mul(concurrency.saturating_sub(self.calls))
            .saturating_add(STOCK);
        self.ready.len() >= enough && self.health.is_up()
    }

    /// Whether the sink could take more than the window has for it.
    pub fn is_starved(&self) -> bool {
        self.ready.is_empty() && self.has_free_slot() && self.health.is_up()
    }

    /// Whether the sink is paused, or has failed a probe.
    pub fn is_down(&self) -> bool {
        !self.health.is_up() && !self.health.is_merely_suspect()
    }

    /// Whether it has no job at all, in memory or parked.
    pub fn is_idle(&self) -> bool {
        self.jobs == 0 && self.parked == 0 && self.errands.is_empty()
    }

    /// How many jobs of the window are unfinished.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// The bytes of their records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many jobs have left the window so far.
    pub fn finished_jobs(&self) -> u64 {
        self.finished_jobs
    }

    pub fn parked(&self) -> usize {
        self.parked
    }

    /// Whether none of a partition's jobs is in a call or being reported.
    pub fn is_quiet(&self, assignment: AssignmentId) -> bool {
        self.partitions[&assignment].busy == 0
    }

    /// Starts no more of a partition's jobs. Once it is quiet, it stays so, since its last commit may be on its way.
    pub fn freeze(&mut self, assignment: AssignmentId) {
        self.freezes += 1;
        self.partition(assignment).frozen.get_or_insert_default();
    }

    /// How often a partition has been frozen. Calls that only wait for a lookup should then end.
    pub fn freezes(&self) -> u64 {
        self.freezes
    }

    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        self.health.tick(now);
        self.health.set_paused(paused);
    }

    /// Takes one of a record's jobs. [Advance](Self::advance) past the record after its last one.
    pub fn add(&mut self, assignment: AssignmentId, record: RecordInfo, job: Job<T>, now: Instant) {
        let partition = self.partition(assignment);
        if partition.offsets.was_part_finished(record.offset, job.mark) {
            return;
        }
        let bytes = partition.offsets.open_part(record).unwrap_or(0);
        let ticket = Ticket::new(job, assignment, record.offset, Origin::Window, now);
        match ticket.job.key.map(|key| partition.lanes.entry(key)) {
            Some(Entry::Occupied(lane)) => lane.into_mut().push_back(ticket),
            Some(Entry::Vacant(lane)) => {
                lane.insert(Queue::new());
                self.leave_lane(ticket);
            }
            None => self.leave_lane(ticket),
        }
        self.jobs += 1;
        self.bytes += bytes;
    }

    /// Takes a job that no other in the window comes before.
    pub(super) fn leave_lane(&mut self, ticket: Box<Ticket<T>>) {
        let partition = self.partition(ticket.assignment);
        if partition.lot.is_empty() && partition.parks_until.is_none() {
            self.enqueue(ticket);
        } else {
            self.add_errand(ticket.assignment, Errand::Check(ticket));
        }
    }

    /// Takes a job that may be attempted now.
    pub(super) fn enqueue(&mut self, ticket: Box<Ticket<T>>) {
        if ticket.tries.is_retry() {
            self.retries.push_back(ticket);
        } else if ticket.is_in_window() {
            self.ready.push_back(ticket);
        } else {
            // It is older than all in the window, and its key may have a long way to catch up.
            self.ready.push_front(ticket);
        }
    }

    pub(super) fn add_errand(&mut self, assignment: AssignmentId, errand: Errand<T>) {
        self.partition(assignment).busy += 1;
        self.errands.push_back((assignment, errand));
    }

    pub(super) fn timer(&mut self, time: Instant) -> Timer {
        self.serial += 1;
        (time, self.serial)
    }

    pub(super) fn is_frozen(&self, assignment: AssignmentId) -> bool {
        self.partitions[&assignment].frozen.is_some()
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.calls
            < self
                .limits
                .concurrency
                .saturating_add(self.limits.waiting_calls)
    }

    pub(super) fn partition(&mut self, assignment: AssignmentId) -> &mut PartitionJobs<T> {
        self.partitions
            .get_mut(&assignment)
            .expect("the partition is assigned")
    }
}
