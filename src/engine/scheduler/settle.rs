//! What becomes of a job after its attempt.

use std::collections::hash_map::Entry;
use std::time::Instant;

use eventfan_core::{Failure, FailureKind, Verdict};

use super::ledger::RecordInfo;
use super::{Call, Claim, Job, Scheduler, Ticket};

/// What an attempt at a job came to.
pub enum Outcome<T> {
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
    pub hold: Hold,
}

/// Keeps a record unfinished until it is [released](Scheduler::release).
#[must_use]
pub struct Hold {
    claim: Claim,
    pub offset: i64,
    mark: Option<u64>,
    /// A refused job keeps its key's lane, or a crash could let it be delivered after its successors.
    key: Option<u64>,
}

impl<T> Scheduler<T> {
    /// Takes back a call, with one outcome for each of its jobs.
    pub fn settle(&mut self, call: Call<T>, outcomes: Vec<Outcome<T>>, now: Instant) -> Vec<Concluded<T>> {
        assert_eq!(call.tickets.len(), outcomes.len(), "every job has an outcome");
        self.calls -= 1;
        self.health.tick(now);
        let mut reached_sink = false;
        let mut concluded = Vec::with_capacity(outcomes.len());
        for (ticket, outcome) in call.tickets.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Replaced(jobs) => self.replace(&ticket, jobs),
                Outcome::Verdict(verdict) => {
                    reached_sink = true;
                    match &verdict {
                        Ok(_) => self.health.succeeded(),
                        Err(Failure { kind: FailureKind::Unavailable, retry_after, .. }) => {
                            self.health.back_off(*retry_after, call.is_probe, now);
                        }
                        Err(_) => {}
                    }
                    concluded.extend(self.judge(ticket, verdict, now));
                }
            }
        }
        if call.is_probe {
            self.health.end_probe(reached_sink, now);
        }
        concluded
    }

    /// Keeps a record that is about to be [admitted](Self::admit) unfinished, for work that is not the sink's.
    pub fn hold(&mut self, claim: Claim, record: RecordInfo) -> Hold {
        let assignment = self.assignment(claim);
        assignment.busy += 1;
        self.bytes += assignment.ledger.open_part(record).unwrap_or(0);
        self.jobs += 1;
        Hold { claim, offset: record.offset, mark: None, key: None }
    }

    /// The receipt or dead letter is safe.
    pub fn release(&mut self, hold: Hold) {
        let Some(assignment) = self.assignments.get_mut(&hold.claim) else { return };
        assignment.busy -= 1;
        self.jobs -= 1;
        self.bytes -= assignment.ledger.finish_part(hold.offset, hold.mark).unwrap_or(0);
        self.free_lane(hold.claim, hold.key);
    }

    fn replace(&mut self, ticket: &Ticket<T>, jobs: Vec<Job<T>>) {
        self.pace.give_back();
        if self.assignments.contains_key(&ticket.claim) {
            self.add_jobs(ticket.claim, RecordInfo { offset: ticket.offset, ..RecordInfo::default() }, jobs);
            self.release(Hold { claim: ticket.claim, offset: ticket.offset, mark: None, key: ticket.job.key });
        }
    }

    fn judge(&mut self, mut ticket: Box<Ticket<T>>, verdict: Verdict, now: Instant) -> Option<Concluded<T>> {
        let mut key = ticket.job.key;
        match (&verdict, self.assignments.get_mut(&ticket.claim)) {
            // A delivery gets its receipt even if the partition has gone.
            (Ok(_), _) => self.free_lane(ticket.claim, key.take()),
            (Err(_), None) => return None,
            (Err(failure), Some(assignment)) => {
                let gives_up = match failure.kind {
                    FailureKind::Reject => true,
                    FailureKind::Retry => self.health.charge(&mut ticket.failures, self.limits.retry_for),
                    FailureKind::Unavailable => false,
                };
                if !gives_up {
                    assignment.busy -= 1;
                    self.serial += 1;
                    let due = self.health.retry_at(ticket.attempts, failure.retry_after, now);
                    self.waiting.insert((due, self.serial), ticket);
                    return None;
                }
            }
        }
        let hold = Hold { claim: ticket.claim, offset: ticket.offset, mark: Some(ticket.job.mark), key };
        Some(Concluded { payload: ticket.job.payload, verdict, attempts: ticket.attempts, hold })
    }

    fn free_lane(&mut self, claim: Claim, key: Option<u64>) {
        let lane = self.assignments.get_mut(&claim).zip(key).map(|(assignment, key)| assignment.lanes.entry(key));
        if let Some(Entry::Occupied(mut lane)) = lane {
            match lane.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => drop(lane.remove()),
            }
        }
    }
}
