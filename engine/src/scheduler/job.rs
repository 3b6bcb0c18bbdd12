//! A job, in each of the forms that it takes on its way through the scheduler.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use eventfan_core::{Failure, Verdict};

use super::tries::{Moment, Tries};

/// One assignment of one partition. It is never reused, which fences what comes back after a revocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AssignmentId(pub(super) u64);

/// One delivery.
pub struct Job<T> {
    /// Jobs of a partition that share a key run one after another. It is the same on every worker.
    pub key: Option<u64>,
    /// Tells this job from its record's others, on every worker.
    pub mark: u64,
    /// Orders the jobs of one record that share a key.
    pub rank: u64,
    pub payload: T,
}

pub struct Ticket<T> {
    pub(super) job: Job<T>,
    pub(super) assignment: AssignmentId,
    pub(super) offset: i64,
    pub(super) origin: Origin,
    pub(super) admitted_at: Instant,
    pub(super) tries: Tries,
    /// The most jobs in a call with it. That shrinks as its batches fail, until a bad event is on its own.
    pub(super) largest_call: usize,
}

pub(super) enum Origin {
    /// Its record is unfinished until it ends or is parked.
    Window,
    /// It is parked, and in memory for an attempt.
    Revived { _room: Room },
    /// It is one of the parts that take a revived job's place, and is about to be parked.
    Revival,
}

/// Some of the memory that revived jobs may take. It is given back when this is dropped.
pub(super) struct Room {
    taken: Arc<AtomicUsize>,
    bytes: usize,
}

impl Room {
    pub fn take(taken: &Arc<AtomicUsize>, bytes: usize) -> Self {
        taken.fetch_add(bytes, Relaxed);
        Self {
            taken: taken.clone(),
            bytes,
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.bytes, Relaxed);
    }
}

impl<T> Ticket<T> {
    pub(super) fn new(
        job: Job<T>,
        assignment: AssignmentId,
        offset: i64,
        origin: Origin,
        now: Instant,
    ) -> Box<Self> {
        Box::new(Self {
            job,
            assignment,
            offset,
            origin,
            admitted_at: now,
            tries: Tries::default(),
            largest_call: usize::MAX,
        })
    }

    /// Takes over the clock of the job before it, if that one was given up.
    pub(super) fn inherit(&mut self, tries: Option<Tries>) {
        if let Some(tries) = tries {
            self.tries = tries;
            // It may be given up after one attempt, so no other job's fault may fail that.
            self.largest_call = 1;
        }
    }

    pub(super) fn is_in_window(&self) -> bool {
        matches!(self.origin, Origin::Window)
    }

    pub(super) fn place(&self) -> Place {
        Place {
            assignment: self.assignment,
            offset: self.offset,
            mark: self.job.mark,
            key: self.job.key,
            is_parked: !self.is_in_window(),
        }
    }
}

/// Where a job stands in its key's order: in a lane of the window, or in the lot.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub assignment: AssignmentId,
    pub offset: i64,
    pub mark: u64,
    pub key: Option<u64>,
    pub is_parked: bool,
}

/// Jobs to attempt together.
pub struct Call<T> {
    pub(super) tickets: Vec<Box<Ticket<T>>>,
    pub(super) number: u64,
    pub(super) began: Instant,
    pub(super) is_probe: bool,
    pub(super) is_retry: bool,
}

impl<T> Call<T> {
    pub fn payloads(&self) -> impl Iterator<Item = &T> {
        self.tickets.iter().map(|ticket| &ticket.job.payload)
    }

    /// Those that have been attempted before.
    pub fn retried_payloads(&mut self) -> impl Iterator<Item = &mut T> {
        self.tickets
            .iter_mut()
            .filter(|ticket| ticket.tries.attempts > 1)
            .map(|ticket| &mut ticket.job.payload)
    }
}

/// What an attempt at a job came to.
pub enum Attempted<T> {
    /// The sink was asked.
    Verdict(Verdict),
    /// The job turned out to be these jobs: one for each recipient, or none if its condition is false.
    Replaced(Vec<Job<T>>),
    /// The call ended before it came to this job.
    Untried,
}

/// A job that was delivered, or refused for good.
pub struct Concluded<T> {
    pub payload: T,
    pub verdict: Verdict,
    pub attempts: u32,
    pub pending: PendingReport,
}

/// Stands for something that is being written to Kafka. [Release](super::Scheduler::release) it when that is safe.
#[must_use]
pub struct PendingReport {
    pub assignment: AssignmentId,
    pub offset: i64,
    pub(super) afterwards: Afterwards,
    /// A refused job keeps its place, or a crash could let it be delivered after its successors.
    /// With it goes what its successor inherits.
    pub(super) kept_place: Option<(Place, Option<Tries>)>,
}

pub(super) enum Afterwards {
    /// A part of its record is finished. One with a mark is not repeated after a restart.
    FinishPart(Option<u64>),
    /// The rows of the parked job with this mark can go.
    ClearRows(u64),
    Nothing,
}

impl PendingReport {
    /// For a job that has ended.
    pub(super) fn of_ending(place: Place) -> Self {
        let afterwards = if place.is_parked {
            Afterwards::ClearRows(place.mark)
        } else {
            Afterwards::FinishPart(Some(place.mark))
        };
        Self::new(place.assignment, place.offset, afterwards)
    }

    pub(super) fn new(assignment: AssignmentId, offset: i64, afterwards: Afterwards) -> Self {
        Self {
            assignment,
            offset,
            afterwards,
            kept_place: None,
        }
    }
}

/// What is known of the call in which a job was attempted.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub began: Instant,
    pub size: usize,
    pub is_probe: bool,
    pub now: Instant,
}

/// A time, and a number that tells apart those with the same time.
pub(super) type Timer = (Instant, u64);

/// A job that is in `waiting` only until the sink's next success.
pub(super) struct Remand {
    pub timer: Timer,
    pub failed_at: Moment,
    pub failure: Failure,
    pub fate: Fate,
}

pub(super) enum Fate {
    GiveUp,
    /// The sink had used its allowance. If the job stayed, its key's later jobs could fill the window.
    Park,
}
