//! One step of the dispatcher, and the part of it that parks, revives and clears deliveries.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use anyhow::{Context as _, Result};
use chrono::Utc;

use super::dispatcher::{Dispatcher, PendingOrder};
use super::task::Task;
use crate::journal::Receipt;
use crate::parked::{self, Name, Order, OrderKind, Parked, RowKey, Write};
use crate::partition::Partition;
use crate::scheduler::{AssignmentId, Chore, Lot, Parking, Revival, Withdrawal};
use crate::scratch;

/// A sink does at most this many chores before the calls and the other sinks get their turn.
const CHORES_AT_ONCE: usize = 256;

impl Dispatcher {
    /// Works until some call, report or chore has ended. If it is cancelled, nothing is lost.
    ///
    /// After an error, it may only be asked to revoke its partitions.
    pub async fn step(&mut self) -> Result<()> {
        poll_fn(|context| self.poll_step(context)).await
    }

    /// Takes an operator's order about a delivery that is parked under this assignment.
    pub fn take_order(
        &mut self,
        sink: usize,
        assignment: AssignmentId,
        key: &RowKey,
        order: Order,
    ) {
        let Name::Order(mark) = key.name else { return };
        self.orders.push_back(PendingOrder {
            sink,
            assignment,
            offset: key.offset,
            mark,
            key: key.to_string(),
            order,
        });
    }

    /// Carries out the orders that can be. Call it a few times a second.
    pub fn obey_orders(&mut self, now: Instant) -> Result<()> {
        for _ in 0..self.orders.len() {
            let Some(order) = self.orders.pop_front() else {
                break;
            };
            // The partition's next owner finds the order in the table.
            if self.schedulers[order.sink].lot(order.assignment).is_none() {
                continue;
            }
            if self.reporter.has_room() && self.obey(&order, now)? {
                self.table.push(
                    [Write {
                        key: order.key,
                        value: None,
                    }],
                    None,
                    None,
                );
            } else {
                self.orders.push_back(order);
            }
        }
        Ok(())
    }

    /// Gives up some of the sink's parked deliveries that are skipped, and says whether any are left. Call it a few
    /// times a second.
    pub fn give_up_skipped(
        &mut self,
        sink: usize,
        assignment: AssignmentId,
        partition: &Partition,
    ) -> Result<bool> {
        let skipping = self.outlets[sink].skipping.as_ref();
        let Some(&end) = skipping.and_then(|skipping| skipping.ends.get(partition)) else {
            return Ok(false);
        };
        let slips = self
            .lot(sink, assignment)
            .slips_after((-1, 0), CHORES_AT_ONCE as u32);
        let mut slips = slips.context(scratch::FAULT)?;
        slips.retain(|(offset, _)| *offset < end);
        for &(offset, mark) in &slips {
            if !self.reporter.has_room() {
                break;
            }
            let withdrawal = self.schedulers[sink].withdraw(assignment, offset, mark);
            if let Withdrawal::Taken(revival) = withdrawal.context(scratch::FAULT)? {
                self.abandon_skipped(sink, revival)?;
            }
        }
        Ok(!slips.is_empty())
    }

    fn abandon_skipped(&mut self, sink: usize, revival: Revival) -> Result<()> {
        let skipping = self.outlets[sink].skipping.as_ref();
        let actor = skipping.expect("the sink is skipping").actor.clone();
        self.abandon(sink, revival, &format!("skipped by {actor}"), Some(&actor))
    }

    fn poll_step(&mut self, context: &mut Context) -> Poll<Result<()>> {
        loop {
            let mut has_progressed = self.poll_endings(context);
            self.share_memory();
            let now = Instant::now();
            let mut wake_at = self.reporter.wake_at();
            for sink in 0..self.schedulers.len() {
                if self.schedulers[sink].is_idle() {
                    continue;
                }
                has_progressed |= self.do_chores(sink, now)?;
                let next_call_at = self.start_calls(sink, context, now);
                let next_chore_at = self.schedulers[sink]
                    .next_chore_at()
                    .filter(|_| self.reporter.has_room());
                wake_at = [wake_at, next_call_at, next_chore_at]
                    .into_iter()
                    .flatten()
                    .min();
            }
            // Calls that have just begun must be able to wake it.
            if self.poll_endings(context) || has_progressed {
                return Poll::Ready(Ok(()));
            }
            let Some(wake_at) = wake_at else {
                return Poll::Pending;
            };
            std::task::ready!(self.poll_timer(wake_at, context));
        }
    }

    /// Says whether there were any.
    fn do_chores(&mut self, sink: usize, now: Instant) -> Result<bool> {
        let mut done = 0;
        while done < CHORES_AT_ONCE
            && self.reporter.has_room()
            && let Some(chore) = self.schedulers[sink]
                .next_chore(now)
                .context(scratch::FAULT)?
        {
            match chore {
                Chore::Park(parking) => self.park(sink, parking)?,
                Chore::Revive(revival) => self.revive(sink, revival, now)?,
                Chore::Clear(pending, mark) => {
                    let lot = self.lot(sink, pending.assignment);
                    let row = Parked::read(lot, pending.offset, mark)?;
                    let tombstones = parked::clear(lot, &row)?;
                    self.table.push(tombstones, None, Some((sink, pending)));
                }
                Chore::Continue => {}
            }
            done += 1;
        }
        Ok(done > 0)
    }

    fn park(&mut self, place: usize, parking: Parking<Task>) -> Result<()> {
        let Parking {
            payload: task,
            slip,
            failure,
            pending,
        } = parking;
        let sink = self.outlets[place].sink.clone();
        let row = task.parked_row(&sink.id, slip, failure.map(|failure| failure.cause));
        let writes = parked::park(self.lot(place, pending.assignment), &row, &task.record())
            .context(scratch::FAULT)?;

        let is_news = task.parked_since.is_none() && Receipt::is_due_for(task.delivery());
        let receipt = is_news.then(|| {
            let receipt = Receipt {
                route: Some(&task.planned.route.name),
                attempts: slip.tries.attempts,
                cause: Some(row.reason()),
                until: row.due(),
                ..Receipt::new("parked", &sink.name, task.delivery())
            };
            (
                self.engine.journal.masked(receipt, task.delivery().event()),
                task.delivery().hops,
            )
        });
        self.table.push(writes, receipt, Some((place, pending)));
        Ok(())
    }

    /// Plans the delivery anew, so that a mended route or template reaches it.
    fn revive(&mut self, sink: usize, revival: Revival, now: Instant) -> Result<()> {
        let lot = self.lot(sink, revival.assignment);
        let row = Parked::read(lot, revival.slip.offset, revival.slip.mark)?;
        let original = parked::copy_of(lot, &row)?;
        let skipping = self.outlets[sink].skipping.as_ref();
        if skipping.is_some_and(|skipping| skipping.covers(&row.position)) {
            return self.abandon_skipped(sink, revival);
        }
        let task = original.and_then(|original| {
            let record = original.as_record(&row.position.topic);
            let (decoded, is_activity) = self.router.decode(&self.engine.decoders, &record);
            let tasks = Task::all_of(
                &record,
                &row.position,
                decoded,
                is_activity,
                &mut self.router,
                |other| other == sink,
            );
            Task::find(tasks, &row.id, &row.delivery)
        });
        let Some(mut task) = task else {
            return self.abandon(
                sink,
                revival,
                "no route leads it to its sink any more",
                None,
            );
        };
        task.parked_since = Some(row.since);
        let bytes = task.size();
        self.schedulers[sink].revive(revival, task, bytes, now);
        Ok(())
    }

    /// Makes a parked delivery a dead letter, with no attempt.
    fn abandon(
        &mut self,
        sink: usize,
        revival: Revival,
        why: &str,
        actor: Option<&str>,
    ) -> Result<()> {
        let lot = self.lot(sink, revival.assignment);
        let row = Parked::read(lot, revival.slip.offset, revival.slip.mark)?;
        let original = parked::copy_of(lot, &row)?;
        let pending = self.schedulers[sink].abandon(revival);
        match original {
            Some(original) => {
                let letter = row.as_letter(Utc::now(), &row.cause_of_end(why));
                self.reporter
                    .report_abandoned(letter, original, actor, (sink, pending));
            }
            None => self.schedulers[sink].release(pending),
        }
        Ok(())
    }

    /// Says whether the order is done with.
    fn obey(&mut self, pending: &PendingOrder, now: Instant) -> Result<bool> {
        let &PendingOrder {
            sink,
            assignment,
            offset,
            mark,
            ..
        } = pending;
        let scheduler = &mut self.schedulers[sink];
        if pending.order.kind == OrderKind::Retry {
            scheduler
                .hasten(assignment, offset, mark, now)
                .context(scratch::FAULT)?;
            return Ok(true);
        }
        match scheduler
            .withdraw(assignment, offset, mark)
            .context(scratch::FAULT)?
        {
            Withdrawal::Taken(revival) => {
                let actor = &pending.order.actor;
                self.abandon(sink, revival, &format!("given up by {actor}"), Some(actor))?;
                Ok(true)
            }
            Withdrawal::Busy => Ok(false),
            Withdrawal::Gone => Ok(true),
        }
    }

    fn lot(&mut self, sink: usize, assignment: AssignmentId) -> &mut Lot {
        self.schedulers[sink]
            .lot(assignment)
            .expect("a chore is of an assigned partition")
    }
}
