//! What becomes of a job after its attempt.

use std::collections::hash_map::Entry;
use std::time::Instant;

use eventfan_core::{Failure, FailureKind, Verdict};

use super::job::{AssignmentId, Attempted, Call, Concluded, Job, PendingReport, Ticket};
use super::offsets::RecordInfo;
use super::queues::Scheduler;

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
        self.health.tick(now);
        let mut reached_sink = false;
        let mut concluded = Vec::with_capacity(outcomes.len());
        for (ticket, outcome) in call.tickets.into_iter().zip(outcomes) {
            match outcome {
                Attempted::Replaced(jobs) => self.replace(&ticket, jobs),
                Attempted::Verdict(verdict) => {
                    reached_sink = true;
                    match &verdict {
                        Ok(_) => self.health.succeeded(),
                        Err(Failure {
                            kind: FailureKind::Unavailable,
                            retry_after,
                            ..
                        }) => {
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
    pub fn reserve(&mut self, assignment: AssignmentId, record: RecordInfo) -> PendingReport {
        let partition = self.partition(assignment);
        partition.busy += 1;
        self.bytes += partition.offsets.open_part(record).unwrap_or(0);
        self.jobs += 1;
        PendingReport {
            assignment,
            offset: record.offset,
            mark: None,
            key: None,
        }
    }

    /// The receipt or dead letter is safe.
    pub fn release(&mut self, pending: PendingReport) {
        let Some(partition) = self.partitions.get_mut(&pending.assignment) else {
            return;
        };
        partition.busy -= 1;
        self.jobs -= 1;
        self.bytes -= partition
            .offsets
            .finish_part(pending.offset, pending.mark)
            .unwrap_or(0);
        self.free_lane(pending.assignment, pending.key);
    }

    fn replace(&mut self, ticket: &Ticket<T>, jobs: Vec<Job<T>>) {
        self.pace.give_back();
        if self.partitions.contains_key(&ticket.assignment) {
            self.add_jobs(
                ticket.assignment,
                RecordInfo {
                    offset: ticket.offset,
                    ..RecordInfo::default()
                },
                jobs,
            );
            self.release(PendingReport {
                assignment: ticket.assignment,
                offset: ticket.offset,
                mark: None,
                key: ticket.job.key,
            });
        }
    }

    fn judge(
        &mut self,
        mut ticket: Box<Ticket<T>>,
        verdict: Verdict,
        now: Instant,
    ) -> Option<Concluded<T>> {
        let mut key = ticket.job.key;
        match (&verdict, self.partitions.get_mut(&ticket.assignment)) {
            // A delivery gets its receipt even if the partition has gone.
            (Ok(_), _) => self.free_lane(ticket.assignment, key.take()),
            (Err(_), None) => return None,
            (Err(failure), Some(partition)) => {
                let gives_up = match failure.kind {
                    FailureKind::Reject => true,
                    FailureKind::Retry => self
                        .health
                        .charge(&mut ticket.failures, self.limits.retry_for),
                    FailureKind::Unavailable => false,
                };
                if !gives_up {
                    partition.busy -= 1;
                    self.serial += 1;
                    let due = self
                        .health
                        .retry_at(ticket.attempts, failure.retry_after, now);
                    self.waiting.insert((due, self.serial), ticket);
                    return None;
                }
            }
        }
        let pending = PendingReport {
            assignment: ticket.assignment,
            offset: ticket.offset,
            mark: Some(ticket.job.mark),
            key,
        };
        Some(Concluded {
            payload: ticket.job.payload,
            verdict,
            attempts: ticket.attempts,
            pending,
        })
    }

    fn free_lane(&mut self, assignment: AssignmentId, key: Option<u64>) {
        let lane = self
            .partitions
            .get_mut(&assignment)
            .zip(key)
            .map(|(partition, key)| partition.lanes.entry(key));
        if let Some(Entry::Occupied(mut lane)) = lane {
            match lane.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => {
                    lane.remove();
                }
            }
        }
    }
}
