//! What becomes of a job after its attempt.

use std::collections::hash_map::Entry;
use std::time::Instant;

use eventfan_core::{Basis, Verdict};

use super::failures::basis_of;
use super::job::{
    Afterwards, AssignmentId, Attempted, Call, Concluded, Job, Occasion, Origin, PendingReport,
    Place, Ticket,
};
use super::offsets::RecordInfo;
use super::queues::{Errand, Scheduler};
use super::tries::Tries;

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
        concluded.extend(self.end_remands());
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
            Afterwards::ClearRows(mark) => {
                self.add_errand(assignment, Errand::ClearRows { offset, mark })
            }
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

    pub(super) fn conclude(&mut self, ticket: Ticket<T>, verdict: Verdict) -> Concluded<T> {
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
        self.give_turn_back();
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
            self.partition(place.assignment)
                .offsets
                .note_split(place.offset);
            // With a mark, a restart would pass over the job, and so over its unfinished parts.
            pending.afterwards = Afterwards::FinishPart(None);
        }
        self.vacate(place, None);
        self.release(pending);
    }

    fn put_back_untried(&mut self, mut ticket: Box<Ticket<T>>, occasion: Occasion) {
        self.give_turn_back();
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
