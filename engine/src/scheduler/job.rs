//! A job, in each of the forms that it takes on its way through the scheduler.

use eventfan_core::Verdict;

use super::health::Failures;

/// One assignment of one partition. It is never reused, which fences what comes back after a revocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AssignmentId(pub(super) u64);

/// One delivery.
pub struct Job<T> {
    /// Jobs of a partition that share a key run one after another.
    pub key: Option<u64>,
    /// Tells this job from its record's others, on every worker.
    pub mark: u64,
    pub payload: T,
}

pub struct Ticket<T> {
    pub(super) job: Job<T>,
    pub(super) assignment: AssignmentId,
    pub(super) offset: i64,
    pub(super) attempts: u32,
    pub(super) failures: Failures,
}

/// Jobs to attempt together.
pub struct Call<T> {
    pub(super) tickets: Vec<Box<Ticket<T>>>,
    pub(super) is_probe: bool,
}

impl<T> Call<T> {
    pub fn payloads(&self) -> impl Iterator<Item = &T> {
        self.tickets.iter().map(|ticket| &ticket.job.payload)
    }

    /// Those that have been attempted before.
    pub fn retried_payloads(&mut self) -> impl Iterator<Item = &mut T> {
        self.tickets
            .iter_mut()
            .filter(|ticket| ticket.attempts > 1)
            .map(|ticket| &mut ticket.job.payload)
    }
}

/// What an attempt at a job came to.
pub enum Attempted<T> {
    /// The sink was asked.
    Verdict(Verdict),
    /// The job turned out to be these jobs: one for each recipient, or none if its condition is false.
    Replaced(Vec<Job<T>>),
}

/// A job that was delivered, or refused for good.
pub struct Concluded<T> {
    pub payload: T,
    pub verdict: Verdict,
    pub attempts: u32,
    pub pending: PendingReport,
}

/// Keeps a record unfinished until it is [released](Scheduler::release).
#[must_use]
pub struct PendingReport {
    pub(super) assignment: AssignmentId,
    pub offset: i64,
    pub(super) mark: Option<u64>,
    /// A refused job keeps its key's lane, or a crash could let it be delivered after its successors.
    pub(super) key: Option<u64>,
}
