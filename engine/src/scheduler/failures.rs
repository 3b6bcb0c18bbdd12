//! What follows when a job fails: another attempt, parking, or a dead letter.

use std::time::{Duration, Instant};

use eventfan_core::{Backoff, Basis, Failure, FailureKind};

use super::job::{Concluded, Fate, Occasion, Remand, Ticket, Timer};
use super::queues::Scheduler;

/// A job stays in memory for its next attempt only if that comes this soon after its last one began.
pub(super) const SOON: Duration = Duration::from_secs(1);
/// It is parked after this many, however quick they are.
const ATTEMPTS_IN_MEMORY: u32 = 3;
/// How long an accused job stays in memory, for the success that would end it.
const TRIAL: Duration = Duration::from_secs(2);

/// What follows from a failure.
enum Sentence {
    GiveUp,
    /// Its budget is spent, and the sink worked before this failure. If it works after it too, the job is given up.
    AwaitSuccess,
    /// Nothing speaks against the job itself, so it goes again as soon as the sink is back.
    AwaitSink,
    Retry,
}

impl<T> Scheduler<T> {
    /// Gives the job back if this failure ends it.
    pub(super) fn fail(
        &mut self,
        mut ticket: Box<Ticket<T>>,
        failure: Failure,
        occasion: Occasion,
    ) -> Option<Concluded<T>> {
        let assignment = ticket.assignment;
        match self.judge(&mut ticket, &failure, occasion) {
            Sentence::GiveUp => return Some(self.conclude(*ticket, Err(failure))),
            Sentence::AwaitSuccess => {
                ticket.largest_call = 1;
                self.remand(ticket, occasion.now + TRIAL, failure, Fate::GiveUp);
            }
            Sentence::AwaitSink => self.retries.push_back(ticket),
            Sentence::Retry => self.retry(ticket, failure, occasion),
        }
        self.partition(assignment).busy -= 1;
        None
    }

    /// Gives up or parks the jobs on remand whose failure a success has followed.
    pub(super) fn end_remands(&mut self) -> Vec<Concluded<T>> {
        let mut concluded = Vec::new();
        for remand in std::mem::take(&mut self.remands) {
            let Some(ticket) = self.waiting.get(&remand.timer) else {
                continue;
            };
            if self.is_frozen(ticket.assignment) {
                continue;
            }
            if !self.health.has_succeeded_since(remand.failed_at) {
                self.remands.push(remand);
                continue;
            }
            let ticket = self
                .waiting
                .remove(&remand.timer)
                .expect("it was just found");
            match remand.fate {
                Fate::GiveUp => {
                    self.partition(ticket.assignment).busy += 1;
                    concluded.push(self.conclude(*ticket, Err(remand.failure)));
                }
                Fate::Park => self.park(ticket, remand.timer.0, Some(remand.failure)),
            }
        }
        concluded
    }

    /// Notes the failure in the job's tries, and says what follows from it.
    fn judge(&mut self, ticket: &mut Ticket<T>, failure: &Failure, occasion: Occasion) -> Sentence {
        if failure.kind == FailureKind::Reject {
            return Sentence::GiveUp;
        }
        let basis = basis_of(failure);
        let assigned_at = self.partition(ticket.assignment).assigned_at;
        let moment = self.health.moment();
        let tries = &mut ticket.tries;
        let is_first_failure = tries.attempts == 1 && !tries.is_own_fault;
        let previous = if is_first_failure {
            moment
        } else {
            tries.last_failure.unwrap_or(assigned_at)
        };
        let follows_success = self.health.has_succeeded_since(previous);
        if !tries.is_excused {
            tries.spent_ms += moment.clock_ms.saturating_sub(previous.clock_ms);
        }
        tries.last_failure = Some(moment);
        tries.is_own_fault |= follows_success;
        tries.is_excused = matches!(
            basis,
            Some(Basis::Outage | Basis::Throttling | Basis::NotSent)
        );

        if basis == Some(Basis::Outage) {
            return if follows_success {
                Sentence::Retry
            } else {
                Sentence::AwaitSink
            };
        }
        let is_retry_verdict = failure.kind == FailureKind::Retry;
        let is_replay = self.limits.parked.is_none();
        // A replay's bad events end by their budget alone, whose clock would stop if the sink were taken to be down.
        if is_first_failure && !(is_replay && is_retry_verdict) {
            self.health.note_fresh_failure();
        }
        let budget = self.limits.retry_for;
        // A batch may have failed for another of its jobs.
        if tries.is_excused || !tries.has_spent(budget) || occasion.size > 1 {
            return Sentence::Retry;
        }

        if (tries.is_accused && follows_success)
            || (is_replay && (is_retry_verdict || tries.is_own_fault))
            || (is_retry_verdict && self.health.take_unproven_ending(budget))
        {
            return Sentence::GiveUp;
        }
        self.health.wants_success = true;
        tries.is_accused |= follows_success;
        // With a long `Retry-After` it waits in the lot, where it takes no other job's room.
        if follows_success && failure.retry_after <= Some(TRIAL) {
            Sentence::AwaitSuccess
        } else {
            Sentence::Retry
        }
    }

    /// Has the job wait for its next attempt, in memory or in the lot.
    fn retry(&mut self, mut ticket: Box<Ticket<T>>, failure: Failure, occasion: Occasion) {
        let Occasion {
            began,
            size,
            is_probe,
            now,
        } = occasion;
        let budget = self.limits.retry_for;
        ticket.largest_call = if ticket.tries.has_spent(budget) {
            1
        } else {
            (size / 4).max(1)
        };
        let wait = self.health.wait_after(&ticket.tries, budget);
        let due = now + Backoff::heeding(wait, failure.retry_after);
        let is_soon = ticket.tries.attempts < ATTEMPTS_IN_MEMORY && due <= began + SOON;
        if self.limits.parked.is_none() || (is_soon && !is_probe) {
            self.wait_until(ticket, due);
            return;
        }

        if ticket.is_in_window() && !is_probe && !self.health.may_park() {
            self.remand(ticket, due, failure, Fate::Park);
            return;
        }
        // Each probe may park one job, and this one was parked already. If none took its turn, a window full of jobs
        // behind failing keys would never let in the event that can succeed.
        let has_spare_turn = is_probe && !ticket.is_in_window();
        if has_spare_turn && self.health.has_used_allowance() && self.ready.is_empty() {
            self.park_first_blocked(now);
        }
        self.park(ticket, due, Some(failure));
    }

    fn remand(&mut self, ticket: Box<Ticket<T>>, due: Instant, failure: Failure, fate: Fate) {
        let timer = self.wait_until(ticket, due);
        self.remands.push(Remand {
            timer,
            failed_at: self.health.moment(),
            failure,
            fate,
        });
    }

    fn wait_until(&mut self, ticket: Box<Ticket<T>>, due: Instant) -> Timer {
        let timer = self.timer(due);
        self.waiting.insert(timer, ticket);
        timer
    }
}

/// Only an unavailable verdict has one.
pub(super) fn basis_of(failure: &Failure) -> Option<Basis> {
    (failure.kind == FailureKind::Unavailable).then_some(failure.basis)
}
