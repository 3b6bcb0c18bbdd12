//! What becomes of a job after its attempt.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use eventfan_core::{Backoff, Basis, Failure, FailureKind, Verdict};

use super::job::{
    Afterwards, AssignmentId, Attempted, Call, Concluded, Job, Origin, PendingReport, Place, Ticket,
};
use super::offsets::RecordInfo;
use super::queues::{Accused, Errand, Scheduler};
use super::tries::Tries;

/// A job stays in memory for its next attempt only if that comes this soon after its last one began.
pub(super) const SOON: Duration = Duration::from_secs(1);
/// It is parked after this many, however quick they are.
const ATTEMPTS_IN_MEMORY: u32 = 3;
/// How long an accused job stays in memory, for the success that would end it.
const TRIAL: Duration = Duration::from_secs(2);

/// What is known of the call in which a job failed.
#[derive(Clone, Copy)]
struct Occasion {
    began: Instant,
    size: usize,
    is_probe: bool,
    now: Instant,
}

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
    /// Takes back a call, with one outcome for each of its jobs.
    pub fn settle(
        &mut self,
        call: Call<T>,
        outcomes: Vec<Attempted<T>>,
        now: Instant,
    ) -> Vec<Concluded<T>> {
        assert_eq!(
            call.tickets.len(),
            outcomes.len(),
            "every job has an outcome"
        );
        self.calls -= 1;
        self.retry_calls -= usize::from(call.is_retry);
        self.health.tick(now);
        let occasion = Occasion {
            began: call.began,
            size: outcomes.len(),
            is_probe: call.is_probe,
            now,
        };
        let reached_sink = self.note_health(&outcomes, call.number, occasion);

        let mut concluded = Vec::with_capacity(outcomes.len());
        for (ticket, outcome) in call.tickets.into_iter().zip(outcomes) {
            let is_assigned = self.partitions.contains_key(&ticket.assignment);
            match outcome {
                // A delivery gets its receipt even if the partition has gone.
                Attempted::Verdict(Ok(done)) => concluded.push(self.conclude(*ticket, Ok(done))),
                _ if !is_assigned => {}
                Attempted::Verdict(Err(failure)) => {
                    concluded.extend(self.fail(ticket, failure, occasion))
                }
                Attempted::Replaced(jobs) => self.replace(&ticket, jobs, now),
                Attempted::Untried => self.put_back_untried(ticket, occasion),
            }
        }
        self.end_accused(now, &mut concluded);
        if call.is_probe {
            self.health.end_probe(reached_sink, now);
        } else {
            self.check_allowance(now);
        }
        concluded
    }

    /// Keeps a record that is about to be [admitted](Self::admit) unfinished, for work that is not the sink's.
    ///
    /// There is none if the work has a mark that was finished under an earlier assignment.
    pub fn reserve(
        &mut self,
        assignment: AssignmentId,
        record: RecordInfo,
        mark: Option<u64>,
    ) -> Option<PendingReport> {
        let partition = self.partition(assignment);
        if mark.is_some_and(|mark| partition.offsets.was_part_finished(record.offset, mark)) {
            return None;
        }
        partition.busy += 1;
        self.bytes += partition.offsets.open_part(record).unwrap_or(0);
        self.jobs += 1;
        Some(PendingReport::new(
            assignment,
            record.offset,
            Afterwards::FinishPart(mark),
        ))
    }

    /// The row, receipt or dead letter is safe.
    pub fn release(&mut self, pending: PendingReport) {
        let PendingReport {
            assignment,
            offset,
            afterwards,
            kept_place,
        } = pending;
        let Some(partition) = self.partitions.get_mut(&assignment) else {
            return;
        };
        partition.busy -= 1;
        if let Some((place, inherited)) = kept_place {
            self.vacate(place, inherited);
        }
        match afterwards {
            Afterwards::FinishPart(mark) => {
                self.jobs -= 1;
                self.finished_jobs += 1;
                self.bytes -= self
                    .partition(assignment)
                    .offsets
                    .finish_part(offset, mark)
                    .unwrap_or(0);
            }
            Afterwards::ClearRows(mark) => self.add_errand(
                assignment,
                Errand::ClearRows {
                    assignment,
                    offset,
                    mark,
                },
            ),
            Afterwards::Nothing => {}
        }
    }

    /// The sink is down if too much has failed in a row.
    pub(super) fn check_allowance(&mut self, now: Instant) {
        if self.health.has_used_allowance() {
            self.health.tick(now);
            self.health.back_off(None, false, now);
        }
    }

    /// Takes what a call says about the sink as a whole, and tells whether it reached the receiver.
    fn note_health(&mut self, outcomes: &[Attempted<T>], number: u64, occasion: Occasion) -> bool {
        let mut reached_sink = false;
        let mut has_failed = false;
        let mut is_strained = false;
        let mut outage = None;
        for outcome in outcomes {
            let Attempted::Verdict(verdict) = outcome else {
                continue;
            };
            let basis = verdict.as_ref().err().and_then(basis_of);
            reached_sink |= basis != Some(Basis::NotSent);
            is_strained |= matches!(basis, Some(Basis::Answer | Basis::Throttling));
            match verdict {
                Ok(_) => self.health.succeeded(number),
                Err(failure) if basis == Some(Basis::Outage) => outage = Some(failure.retry_after),
                Err(_) => has_failed = true,
            }
        }
        if is_strained {
            self.health.note_strain();
        }
        let is_still_down = occasion.is_probe && has_failed && self.health.has_used_allowance();
        if outage.is_some() || is_still_down {
            self.health
                .back_off(outage.flatten(), occasion.is_probe, occasion.now);
        }
        reached_sink
    }

    fn conclude(&mut self, ticket: Ticket<T>, verdict: Verdict) -> Concluded<T> {
        let place = ticket.place();
        let mut pending = PendingReport::of_ending(place);
        match &verdict {
            Ok(_) => self.vacate(place, None),
            Err(_) => {
                let has_used_budget = ticket.tries.spent_ms > 0;
                pending.kept_place =
                    Some((place, has_used_budget.then(|| ticket.tries.for_successor())));
            }
        }
        Concluded {
            payload: ticket.job.payload,
            verdict,
            attempts: ticket.tries.attempts,
            pending,
        }
    }

    fn replace(&mut self, ticket: &Ticket<T>, jobs: Vec<Job<T>>, now: Instant) {
        self.pace.give_back();
        let place = ticket.place();
        let mut pending = PendingReport::of_ending(place);
        if place.is_parked {
            // Their rows are written before this one's is cleared, so a crash between the two loses nothing.
            for job in jobs {
                let part = Ticket::new(job, place.assignment, place.offset, Origin::Revival, now);
                self.park(part, now, None);
            }
        } else {
            let record = RecordInfo {
                offset: place.offset,
                ..RecordInfo::default()
            };
            for job in jobs {
                self.add(place.assignment, record, job, now);
            }
            // With a mark, a restart would pass over the job, and so over its unfinished parts.
            pending.afterwards = Afterwards::FinishPart(None);
        }
        self.vacate(place, None);
        self.release(pending);
    }

    fn put_back_untried(&mut self, mut ticket: Box<Ticket<T>>, occasion: Occasion) {
        self.pace.give_back();
        self.partition(ticket.assignment).busy -= 1;
        ticket.tries.attempts -= 1;
        // Smaller calls use more of the sink's slots.
        ticket.largest_call = (occasion.size / 2).max(1);
        if ticket.tries.is_retry() {
            self.retries.push_front(ticket);
        } else {
            self.ready.push_front(ticket);
        }
    }

    fn fail(
        &mut self,
        mut ticket: Box<Ticket<T>>,
        failure: Failure,
        occasion: Occasion,
    ) -> Option<Concluded<T>> {
        let now = occasion.now;
        let sentence = self.judge(&mut ticket, &failure);
        if let Sentence::GiveUp = sentence {
            return Some(self.conclude(*ticket, Err(failure)));
        }
        self.partition(ticket.assignment).busy -= 1;
        if let Sentence::AwaitSink = sentence {
            self.retries.push_back(ticket);
            return None;
        }

        ticket.largest_call = (occasion.size / 4).max(1);
        if let Sentence::AwaitSuccess = sentence {
            let timer = self.timer(now + Backoff::heeding(TRIAL, failure.retry_after));
            self.waiting.insert(timer, ticket);
            let failed_at = self.health.moment();
            self.accused.push(Accused {
                timer,
                failed_at,
                failure,
            });
            return None;
        }
        let wait = self.health.wait_after(&ticket.tries, self.limits.retry_for);
        let due = now + Backoff::heeding(wait, failure.retry_after);
        let is_soon = ticket.tries.attempts < ATTEMPTS_IN_MEMORY && due <= occasion.began + SOON;
        let may_park = !ticket.is_in_window() || occasion.is_probe || self.health.may_park();
        if self.limits.parked.is_some() && may_park && (occasion.is_probe || !is_soon) {
            self.park(ticket, due, Some(failure));
        } else {
            let timer = self.timer(due);
            self.waiting.insert(timer, ticket);
        }
        None
    }

    /// Notes the failure in the job's tries, and says what follows from it.
    fn judge(&mut self, ticket: &mut Ticket<T>, failure: &Failure) -> Sentence {
        if failure.kind == FailureKind::Reject {
            return Sentence::GiveUp;
        }
        let basis = basis_of(failure);
        let assigned_at = self.partition(ticket.assignment).assigned_at;
        let moment = self.health.moment();
        let tries = &mut ticket.tries;
        let is_first_failure = tries.attempts == 1 && !tries.is_own_fault;
        let previous = match tries.last_failure.replace(moment) {
            _ if is_first_failure => moment,
            known => known.unwrap_or(assigned_at),
        };
        let follows_success = self.health.has_succeeded_since(previous);
        tries.is_own_fault |= follows_success;

        if basis == Some(Basis::Outage) {
            return if follows_success {
                Sentence::Retry
            } else {
                Sentence::AwaitSink
            };
        }
        if is_first_failure {
            self.health.note_fresh_failure();
        }
        if matches!(basis, Some(Basis::Throttling | Basis::NotSent)) {
            return Sentence::Retry;
        }
        let budget = self.limits.retry_for;
        tries.spent_ms += moment.clock_ms.saturating_sub(previous.clock_ms);
        if Duration::from_millis(tries.spent_ms) < budget {
            return Sentence::Retry;
        }

        let is_retry_verdict = failure.kind == FailureKind::Retry;
        let is_replay = self.limits.parked.is_none();
        if (tries.is_accused && follows_success)
            || (is_replay && (is_retry_verdict || tries.is_own_fault))
            || (is_retry_verdict && self.health.take_unproven_ending(budget))
        {
            return Sentence::GiveUp;
        }
        self.health.wants_success = true;
        tries.is_accused |= follows_success;
        if follows_success {
            Sentence::AwaitSuccess
        } else {
            Sentence::Retry
        }
    }

    /// Gives up the jobs whose last failure now lies between two successes.
    fn end_accused(&mut self, now: Instant, concluded: &mut Vec<Concluded<T>>) {
        for accused in std::mem::take(&mut self.accused) {
            if !self.health.has_succeeded_since(accused.failed_at) {
                self.accused
                    .extend((accused.timer.0 > now).then_some(accused));
            } else if let Some(ticket) = self.waiting.remove(&accused.timer) {
                self.partition(ticket.assignment).busy += 1;
                concluded.push(self.conclude(*ticket, Err(accused.failure)));
            }
        }
    }

    pub(super) fn park(&mut self, ticket: Box<Ticket<T>>, due: Instant, failure: Option<Failure>) {
        if ticket.is_in_window() {
            self.health.note_parking();
        }
        self.add_errand(
            ticket.assignment,
            Errand::Park {
                ticket,
                due,
                failure,
            },
        );
    }

    /// Lets the next job of this one's key go.
    pub(super) fn vacate(&mut self, place: Place, inherited: Option<Tries>) {
        let Some(partition) = self.partitions.get_mut(&place.assignment) else {
            return;
        };
        if place.is_parked {
            return self.add_errand(place.assignment, Errand::Vacate(place, inherited));
        }
        let Some(Entry::Occupied(mut lane)) = place.key.map(|key| partition.lanes.entry(key))
        else {
            return;
        };
        let Some(mut next) = lane.get_mut().pop_front() else {
            lane.remove();
            return;
        };
        next.inherit(inherited);
        self.leave_lane(next);
    }
}

/// Only an unavailable verdict has one.
fn basis_of(failure: &Failure) -> Option<Basis> {
    (failure.kind == FailureKind::Unavailable).then_some(failure.basis)
}
