//! A worker, which drives its scheduler as the dispatcher does. Each step says whether it did anything.

use std::time::Instant;

use super::ledger::{Id, Ledger, PARTITIONS, WIDEST_RECORD};
use super::table::{RowKey, Writer, has_row};
use crate::scheduler::*;

const RECORD_BYTES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    Owning,
    Draining,
    /// Its last commit is made, and it has yet to give the partition up.
    Drained,
    /// The group has taken the partition away. The worker goes on, and only its commits are refused.
    Stale,
}

#[derive(Clone, Copy)]
pub struct Hold {
    pub assignment: AssignmentId,
    pub tenure: Tenure,
}

/// A receipt or dead letter on its way to Kafka.
pub struct Report {
    pub id: Id,
    pub is_delivered: bool,
    pub pending: PendingReport,
}

pub struct Worker {
    pub scheduler: Scheduler<Id>,
    pub holds: [Option<Hold>; PARTITIONS],
    pub calls: Vec<Call<Id>>,
    pub reports: Vec<Report>,
    pub writer: Writer,
}

impl Worker {
    pub fn new(scheduler: Scheduler<Id>) -> Self {
        Self {
            scheduler,
            holds: [None; PARTITIONS],
            calls: Vec::new(),
            reports: Vec::new(),
            writer: Writer::default(),
        }
    }

    pub fn read(&mut self, partition: usize, ledger: &Ledger, now: Instant) -> bool {
        let Some(Hold {
            assignment,
            tenure: Tenure::Owning | Tenure::Stale,
        }) = self.holds[partition]
        else {
            return false;
        };
        let log = &ledger.logs[partition];
        let offsets = self.scheduler.offsets(assignment);
        if offsets.read_position() >= log.end || self.scheduler.fullness(assignment) >= 1.0 {
            return false;
        }
        let Some((&offset, ids)) = log.records.range(offsets.read_position()..).next() else {
            self.scheduler.advance(assignment, log.end);
            return true;
        };
        let jobs = if offsets.needs(offset) {
            ledger.jobs(ids)
        } else {
            Vec::new()
        };
        let record = RecordInfo {
            offset,
            bytes: RECORD_BYTES,
            time: None,
        };
        self.scheduler.admit(assignment, record, jobs, now);

        let limits = &self.scheduler.limits;
        let records = limits.jobs.min(limits.bytes.div_ceil(RECORD_BYTES));
        assert!(
            self.scheduler.jobs() <= records * WIDEST_RECORD,
            "events wait in Kafka, not in memory"
        );
        true
    }

    pub fn begin_call(&mut self, now: Instant) -> bool {
        let Some(call) = self.scheduler.next_call(now) else {
            return false;
        };
        self.calls.push(call);
        assert!(
            self.calls.len() <= self.scheduler.limits.concurrency,
            "concurrency is bounded"
        );
        true
    }

    pub fn do_chore(&mut self, ledger: &Ledger, now: Instant) -> bool {
        match self.scheduler.next_chore(now).unwrap() {
            Some(Chore::Park(Parking {
                payload,
                slip,
                pending,
                ..
            })) => {
                let lot = self.scheduler.lot(pending.assignment).unwrap();
                self.writer
                    .park(lot, ledger.row_key(payload), slip, pending);
            }
            Some(Chore::Revive(revival)) => {
                let id = revival.slip.mark as Id;
                if self.has_copy(&revival, ledger) {
                    self.scheduler.revive(revival, id, RECORD_BYTES, now);
                } else {
                    let pending = self.scheduler.abandon(revival);
                    self.scheduler.release(pending);
                }
            }
            Some(Chore::Clear(pending, mark)) => {
                let key = ledger.row_key(mark as Id);
                let lot = self.scheduler.lot(pending.assignment).unwrap();
                assert!(has_row(lot, key), "a parked job has its row");
                self.writer.clear(lot, key, pending);
            }
            Some(Chore::Continue) => {}
            None => return false,
        }
        true
    }

    /// An operator wants a delivery tried now, or given up.
    pub fn obey(&mut self, id: Id, is_retry: bool, ledger: &Ledger, now: Instant) {
        let RowKey {
            partition, offset, ..
        } = ledger.row_key(id);
        let Some(Hold { assignment, .. }) = self.holds[partition] else {
            return;
        };
        if is_retry {
            return self
                .scheduler
                .hasten(assignment, offset, id as u64, now)
                .unwrap();
        }
        let withdrawal = self
            .scheduler
            .withdraw(assignment, offset, id as u64)
            .unwrap();
        if let Withdrawal::Taken(revival) = withdrawal {
            let pending = self.scheduler.abandon(revival);
            self.reports.push(Report {
                id,
                is_delivered: false,
                pending,
            });
        }
    }

    pub fn begin_drain(&mut self, partition: usize) {
        if let Some(hold) = &mut self.holds[partition]
            && hold.tenure == Tenure::Owning
        {
            hold.tenure = Tenure::Draining;
            self.scheduler.freeze(hold.assignment);
        }
    }

    /// What to commit, if the worker may. That ends a drain, if the partition is quiet.
    pub fn checkpoint(&mut self, partition: usize, now: Instant) -> Option<Checkpoint> {
        let hold = self.holds[partition].as_mut()?;
        match hold.tenure {
            Tenure::Drained | Tenure::Stale => return None,
            Tenure::Draining if self.scheduler.is_quiet(hold.assignment) => {
                self.scheduler.park_half_done_records(hold.assignment, now);
                if self.scheduler.is_quiet(hold.assignment) {
                    hold.tenure = Tenure::Drained;
                }
            }
            Tenure::Owning | Tenure::Draining => {}
        }
        Some(self.scheduler.checkpoint(hold.assignment))
    }

    /// Gives up a partition that is drained or lost. Calls and writes that are out for it go on.
    pub fn give_up(&mut self, partition: usize) -> bool {
        let is_over = |hold: &mut Hold| matches!(hold.tenure, Tenure::Drained | Tenure::Stale);
        let Some(hold) = self.holds[partition].take_if(is_over) else {
            return false;
        };
        let is_quiet = self.scheduler.is_quiet(hold.assignment);
        assert!(
            is_quiet || hold.tenure == Tenure::Stale,
            "a drained partition stays quiet"
        );
        self.scheduler.revoke(hold.assignment);
        true
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let timers = [
            self.scheduler.next_call_at(now),
            self.scheduler.next_chore_at(),
        ];
        timers.into_iter().flatten().min()
    }

    /// With no copy, the dispatcher takes it that another worker has ended the delivery.
    fn has_copy(&mut self, revival: &Revival, ledger: &Ledger) -> bool {
        let key = ledger.row_key(revival.slip.mark as Id);
        let lot = self.scheduler.lot(revival.assignment).unwrap();
        assert!(has_row(lot, key), "a parked job has its row");
        has_row(lot, RowKey { mark: None, ..key })
    }
}
