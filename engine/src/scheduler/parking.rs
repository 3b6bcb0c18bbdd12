//! Moves jobs between memory and their partition's lot.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use eventfan_core::Failure;
use rusqlite::Result;

use super::failures::SOON;
use super::health::{ALLOWANCE, RETRIES};
use super::job::{Afterwards, AssignmentId, Job, Origin, PendingReport, Place, Room, Ticket};
use super::lot::{Lot, Slip};
use super::queues::{Errand, PartitionJobs, Scheduler};
use super::tries::Tries;

/// A lot of up to this size is what an outage leaves, and is soon worked off.
const SMALL_LOT: usize = 2 * ALLOWANCE;
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// What the scheduler needs done for its parked jobs.
pub enum Chore<T> {
    /// Write the job's rows, and then release its report.
    Park(Parking<T>),
    /// Read the job's rows, and [revive](Scheduler::revive) or [abandon](Scheduler::abandon) it.
    Revive(Revival),
    /// The job with this mark has ended. Clear its rows after all earlier ones are written, and then release the report.
    Clear(PendingReport, u64),
    /// Nothing, but the scheduler has made progress by itself. Ask again.
    Continue,
}

pub struct Parking<T> {
    pub payload: T,
    pub slip: Slip,
    /// A job that is parked behind another has none.
    pub failure: Option<Failure>,
    pub pending: PendingReport,
}

#[must_use]
pub struct Revival {
    pub assignment: AssignmentId,
    pub slip: Slip,
}

/// How an attempt to take a job out of the lot has gone.
pub enum Withdrawal {
    Taken(Revival),
    /// It is in a call, its record is unfinished, or its partition is draining. Try again later.
    Busy,
    Gone,
}

impl<T> Scheduler<T> {
    /// The next chore, if one is due. After an error, revoke all partitions.
    pub fn next_chore(&mut self, now: Instant) -> Result<Option<Chore<T>>> {
        if let Some((assignment, errand)) = self.errands.pop_front() {
            let before = self.partition(assignment).lot.len();
            let chore = self.run_errand(assignment, errand, now)?;
            let partition = self.partition(assignment);
            // A report keeps the partition busy in the errand's place.
            partition.busy -= usize::from(matches!(chore, Chore::Continue));
            let after = partition.lot.len();
            self.parked = self.parked + after - before;
            return Ok(Some(chore));
        }
        if self.parked == 0 {
            return Ok(None);
        }
        for partition in self.partitions.values_mut() {
            let finished = partition.offsets.first_unfinished();
            if partition.lot.can_open(finished) {
                partition.lot.open_some(finished)?;
                return Ok(Some(Chore::Continue));
            }
        }
        for is_retry in [false, true] {
            if let Some((due, assignment)) = self.next_revival(is_retry)
                && due <= now
                && let Some(slip) = self.partition(assignment).lot.take_next(is_retry)?
            {
                self.partition(assignment).busy += 1;
                return Ok(Some(Chore::Revive(Revival { assignment, slip })));
            }
        }
        if self.next_unblocking().is_some_and(|time| time <= now) {
            self.park_first_blocked(now);
            self.check_allowance(now);
            return Ok(Some(Chore::Continue));
        }
        Ok(None)
    }

    /// When a chore may next be due, with nothing else changed.
    pub fn next_chore_at(&self) -> Option<Instant> {
        if self.parked == 0 {
            return None;
        }
        let revivals = [false, true].map(|is_retry| Some(self.next_revival(is_retry)?.0));
        revivals
            .into_iter()
            .chain([self.next_unblocking()])
            .flatten()
            .min()
    }

    /// Takes a parked job back for an attempt. Its payload takes this many `bytes`.
    pub fn revive(
        &mut self,
        Revival { assignment, slip }: Revival,
        payload: T,
        bytes: usize,
        now: Instant,
    ) {
        let job = Job {
            key: slip.key,
            mark: slip.mark,
            rank: slip.rank,
            payload,
        };
        // However small they are, no more are revived than the sink can take at once.
        let at_once = self.limits.concurrency.saturating_mul(self.limits.batch);
        let least = self.room_for_revived() / at_once.clamp(1, self.limits.jobs);
        let taken = &self.revived_bytes[usize::from(slip.tries.is_retry())];
        let origin = Origin::Revived {
            _room: Room::take(taken, bytes.max(least)),
        };
        let mut ticket = Ticket::new(job, assignment, slip.offset, origin, now);
        ticket.tries = slip.tries;
        if slip.tries.is_own_fault || slip.tries.has_spent(self.limits.retry_for) {
            ticket.largest_call = 1;
        }
        self.partition(assignment).busy -= 1;
        self.enqueue(ticket);
    }

    /// Ends a parked job with no attempt. Release the report once its dead letter is written.
    pub fn abandon(&mut self, Revival { assignment, slip }: Revival) -> PendingReport {
        let place = Place {
            assignment,
            offset: slip.offset,
            mark: slip.mark,
            key: slip.key,
            is_parked: true,
        };
        PendingReport {
            kept_place: Some((place, None)),
            ..PendingReport::of_ending(place)
        }
    }

    /// Makes a parked job due now. It still waits for those before it on its key.
    pub fn hasten(
        &mut self,
        assignment: AssignmentId,
        offset: i64,
        mark: u64,
        now: Instant,
    ) -> Result<()> {
        let due_ms = self.millis_at(now);
        self.partition(assignment).lot.set_due(offset, mark, due_ms)
    }

    /// Takes a parked job out of its key's order, wherever it stands there.
    pub fn withdraw(
        &mut self,
        assignment: AssignmentId,
        offset: i64,
        mark: u64,
    ) -> Result<Withdrawal> {
        let Some((slip, is_at_rest)) = self.partition(assignment).lot.get(offset, mark)? else {
            return Ok(Withdrawal::Gone);
        };
        if self.is_frozen(assignment) {
            return Ok(Withdrawal::Busy);
        }
        let is_it = |ticket: &Ticket<T>| {
            !ticket.is_in_window()
                && (ticket.assignment, ticket.offset, ticket.job.mark) == (assignment, offset, mark)
        };
        if !is_at_rest && self.extract(is_it).is_empty() {
            return Ok(Withdrawal::Busy);
        }
        let partition = self.partition(assignment);
        partition.lot.take_out(&slip)?;
        partition.busy += 1;
        Ok(Withdrawal::Taken(Revival { assignment, slip }))
    }

    /// Parks what is left of a quiet partition's half-done records, if the next owner might repeat their finished parts.
    /// Call it at the end of every drain.
    pub fn park_half_done_records(&mut self, assignment: AssignmentId, now: Instant) {
        let partition = self.partition(assignment);
        let Some(until) = partition.offsets.last_record_to_park() else {
            return;
        };
        partition.parks_until = Some(until);
        // Earlier records go too, or their keys' order would be lost.
        let is_chosen = |ticket: &Ticket<T>| {
            ticket.assignment == assignment && ticket.is_in_window() && ticket.offset <= until
        };
        for ticket in self.extract(is_chosen) {
            self.forget_blocking(&ticket);
            self.park(ticket, now, None);
        }
    }

    /// Forgets a partition whose log was cut at `end`, except for what is parked. Its records are gone from there on.
    pub fn revoke_but_keep_lot(&mut self, assignment: AssignmentId, end: i64) -> Result<Lot> {
        let mut lot = std::mem::take(&mut self.partition(assignment).lot);
        self.parked -= lot.len();
        self.revoke(assignment);
        lot.put_all_back()?;
        lot.open_beyond(end)?;
        Ok(lot)
    }

    fn run_errand(
        &mut self,
        assignment: AssignmentId,
        errand: Errand<T>,
        now: Instant,
    ) -> Result<Chore<T>> {
        match errand {
            Errand::Check(ticket) => self.check(ticket, now)?,
            Errand::Park {
                ticket,
                due,
                failure,
            } => return self.move_to_lot(*ticket, due, failure).map(Chore::Park),
            Errand::Vacate(place, inherited) => {
                self.partition(assignment).lot.end(place, inherited)?;
                self.unblock(place, inherited);
            }
            Errand::ClearRows { offset, mark } => {
                self.partition(assignment).lot.remove(offset, mark)?;
                let pending = PendingReport::new(assignment, offset, Afterwards::Nothing);
                return Ok(Chore::Clear(pending, mark));
            }
        }
        Ok(Chore::Continue)
    }

    pub(super) fn park(&mut self, ticket: Box<Ticket<T>>, due: Instant, failure: Option<Failure>) {
        if ticket.is_in_window() {
            self.health.note_parking(ticket.job.key);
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

    /// Makes room in the window, by parking the job that has waited longest behind its key's parked ones.
    pub(super) fn park_first_blocked(&mut self, now: Instant) {
        let Some((_, ticket)) = self.blocked.pop_first() else {
            return;
        };
        self.forget_blocking(&ticket);
        match &mut self.partition(ticket.assignment).frozen {
            Some(held_back) => held_back.push_back(ticket),
            None => self.park(ticket, now, None),
        }
    }

    /// Decides whether a job that is first in its lane goes to the sink, waits for its key's parked jobs, or joins them.
    fn check(&mut self, mut ticket: Box<Ticket<T>>, now: Instant) -> Result<()> {
        let may_park = self.health.may_park();
        let far_off_ms = self.millis_at(now + RETRIES.longest);
        let partition = self.partition(ticket.assignment);
        let lot = &partition.lot;
        // After a crash, a record that is read again may be parked already.
        if Some(ticket.offset) <= partition.parks_until
            || lot.get(ticket.offset, ticket.job.mark)?.is_some()
        {
            self.park(ticket, now, None);
            return Ok(());
        }
        let first = lot.first_of_lane(ticket.job.key)?;
        let (Some(key), Some(first)) = (ticket.job.key, first) else {
            self.enqueue(ticket);
            return Ok(());
        };
        ticket.tries = Tries::default();
        // While this job is in the window, it keeps the gate shut for the parked jobs of its record and all later ones.
        // So it must not wait for long, and never for one of those.
        let is_stuck = first.tries.is_own_fault || first.due_ms > far_off_ms;
        if (is_stuck && may_park) || lot.lane_reaches(key, ticket.offset)? {
            self.park(ticket, now, None);
            self.check_allowance(now);
            return Ok(());
        }
        // After an outage, most keys are about to go on. Parking behind them would send the backlog through the table.
        let is_going_on = !first.tries.is_retry() && lot.len() <= SMALL_LOT;
        let timer = self.timer(ticket.admitted_at + if is_going_on { NEVER } else { SOON });
        self.partition(ticket.assignment).blocked.insert(key, timer);
        self.blocked.insert(timer, ticket);
        Ok(())
    }

    fn move_to_lot(
        &mut self,
        ticket: Ticket<T>,
        due: Instant,
        failure: Option<Failure>,
    ) -> Result<Parking<T>> {
        let place = ticket.place();
        let slip = Slip {
            offset: place.offset,
            mark: place.mark,
            rank: ticket.job.rank,
            key: place.key,
            due_ms: self.millis_at(due),
            tries: ticket.tries,
        };
        let lot = &mut self.partition(place.assignment).lot;
        let mut afterwards = Afterwards::Nothing;
        match ticket.origin {
            Origin::Window => {
                lot.add(&slip)?;
                self.vacate(place, None);
                afterwards = Afterwards::FinishPart(Some(place.mark));
            }
            Origin::Revived { .. } => {
                lot.put_back(&slip)?;
                self.unblock(place, None);
            }
            Origin::Revival => lot.add_part(&slip)?,
        }
        Ok(Parking {
            payload: ticket.job.payload,
            slip,
            failure,
            pending: PendingReport::new(place.assignment, place.offset, afterwards),
        })
    }

    /// Something has changed for a key's parked jobs, so the one that waits for them in the window is looked at again.
    fn unblock(&mut self, place: Place, inherited: Option<Tries>) {
        let timer = place
            .key
            .and_then(|key| self.partition(place.assignment).blocked.remove(&key));
        if let Some(mut ticket) = timer.and_then(|timer| self.blocked.remove(&timer)) {
            ticket.inherit(inherited);
            self.leave_lane(ticket);
        }
    }

    fn forget_blocking(&mut self, ticket: &Ticket<T>) {
        if let Some(key) = ticket.job.key {
            self.partition(ticket.assignment).blocked.remove(&key);
        }
    }

    /// When the first blocked job is parked. That helps only a sink that would otherwise be idle.
    fn next_unblocking(&self) -> Option<Instant> {
        let ((time, _), _) = self.blocked.first_key_value()?;
        // A sink that is down stays so until a probe reaches it, and the job for that may lie beyond a full window.
        let lacks_probe =
            self.health.awaits_probe() && self.ready.is_empty() && self.retries.is_empty();
        let is_idle = self.is_starved() || lacks_probe;
        (is_idle && self.health.may_park()).then_some(*time)
    }

    /// When, and of which partition, the next job of this class is to be revived, if there is room for one.
    fn next_revival(&self, is_retry: bool) -> Option<(Instant, AssignmentId)> {
        if self.revived_bytes[usize::from(is_retry)].load(Relaxed) >= self.room_for_revived() {
            return None;
        }
        // While Kafka takes no rows or receipts, they must not pile up.
        let is_working = |partition: &PartitionJobs<T>| {
            partition.frozen.is_none() && partition.busy < 2 * self.limits.jobs
        };
        let working = self
            .partitions
            .iter()
            .filter(|(_, partition)| is_working(partition));
        let (due_ms, assignment) = working
            .filter_map(|(id, partition)| Some((partition.lot.next_due_ms(is_retry)?, *id)))
            .min()?;
        let (epoch, epoch_ms) = self.epoch;
        let after_epoch =
            Duration::from_millis(due_ms.saturating_sub(epoch_ms).max(0).unsigned_abs());
        Some((epoch + after_epoch.min(NEVER), assignment))
    }

    fn room_for_revived(&self) -> usize {
        (self.limits.bytes / 4).max(1)
    }

    fn millis_at(&self, time: Instant) -> i64 {
        let (epoch, epoch_ms) = self.epoch;
        epoch_ms + time.saturating_duration_since(epoch).as_millis() as i64
    }
}
