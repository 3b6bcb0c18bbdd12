//! Takes records from the consumer, as fast as the window has room for them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_core::{Event, Throttle};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::{Pause, Pump};
use crate::dead::DeadLetter;
use crate::engine::scheduler::RecordInfo;
use crate::engine::task::Task;
use crate::kafka::{Partition, leader_epoch_of, position_of, record_of};

/// The most records that are read before deliveries get their turn.
const BURST: usize = 256;
/// How long the consumer goes unpolled before its partitions are paused instead.
const PATIENCE: Duration = Duration::from_secs(1);

static UNREADABLE: Throttle = Throttle::new();

impl Pump {
    /// Says whether more records may be waiting.
    pub(super) fn read_records(&mut self) -> Result<bool> {
        let (consumer, now) = (self.consumer.clone(), Instant::now());
        let turn_ends = self.dispatcher.scheduler.jobs() + self.dispatcher.scheduler.stride();
        for _ in 0..BURST {
            if self.dispatcher.scheduler.jobs() >= turn_ends {
                break;
            }
            self.blocked = self.blocked.filter(|(claim, _)| self.dispatcher.scheduler.fill(*claim) >= 1.0);
            let must_poll = std::mem::take(&mut self.must_poll);
            if self.blocked.is_some()
                || !self.in_doubt.is_empty()
                || (self.dispatcher.scheduler.is_stocked(now) && !must_poll)
            {
                return Ok(false);
            }
            match consumer.poll(Duration::ZERO) {
                None => return Ok(false),
                Some(Ok(message)) => self.take(&message),
                // The client does not say which partition it was.
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    self.in_doubt = self.held.partitions()
                }
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => bail!("the Kafka client failed: {code}"),
                // The client has logged it, and recovers by itself.
                Some(Err(_)) => {}
            }
        }
        Ok(true)
    }

    fn take(&mut self, message: &BorrowedMessage) {
        let Some(holding) = self.held.get_mut(message.topic(), message.partition()) else { return };
        let (claim, offset, status) = (holding.claim, message.offset(), &self.sink.status);
        let ledger = self.dispatcher.scheduler.ledger(claim);
        let leader_epoch = leader_epoch_of(message);
        if leader_epoch > holding.verified_epoch {
            // A new leader may have cut the log, so the record is fetched again once that is known.
            holding.verified_epoch = leader_epoch;
            holding.stale_position = Some(Offset::Offset(offset + 1));
            return self.in_doubt.push(holding.partition.clone());
        }
        holding.stale_position = None;
        holding.read_epoch = holding.read_epoch.max(leader_epoch);
        // The client can fetch a record again after a pause. A recreated topic shows in its vanished commit instead.
        if offset < ledger.read_position() {
            return;
        }
        if ledger.is_finished(offset) {
            return self.dispatcher.scheduler.advance(claim, offset + 1);
        }
        status.records.fetch_add(1, Relaxed);

        let record = record_of(message);
        let (mut decoded, is_activity) = self.router.decode(&self.app, &record, self.sink.detail());
        if let Some(reason) = decoded.skipped {
            status.skipped[reason as usize].fetch_add(1, Relaxed);
        }
        if decoded.events.is_empty() && decoded.unreadable.is_none() {
            return self.dispatcher.scheduler.advance(claim, offset + 1);
        }

        let position = position_of(message, &holding.partition);
        let headers: usize = record.headers.iter().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum();
        let events: usize = decoded.events.iter().map(Event::size).sum();
        let bytes = message.payload_len().max(events) + message.key_len() + headers;
        let info = RecordInfo { offset, bytes, time: position.timestamp };
        if let Some(error) = decoded.unreadable.take() {
            status.unreadable.fetch_add(1, Relaxed);
            if let Some(suppressed) = UNREADABLE.allow() {
                tracing::warn!(sink = self.sink.name, %position, suppressed, cause = error.0, "a record is unreadable");
            }
            let letter = DeadLetter::unreadable(&record, decoded.unreadable_part.take(), position.clone(), error.0);
            // Every sink writes the letter, since none may commit without it. Only the history needs telling.
            let notice = (self.sink.traits.record_keeper && !is_activity).then(|| letter.notice(&self.app.config.name));
            let (app, hold) = (self.app.clone(), self.dispatcher.scheduler.hold(claim, info));
            self.dispatcher.reporter.hold_for(hold, async move {
                letter.write(&app.kafka).await;
                if let Some(notice) = notice {
                    app.kafka.emit_surely(&notice, 0).await;
                }
            });
        }
        let tasks = Task::all_of(&record, &position, decoded, is_activity, &mut self.router, &self.sink);
        let scheduler = &mut self.dispatcher.scheduler;
        scheduler.admit(claim, info, tasks.into_iter().map(Task::into_job));
        self.blocked = (scheduler.fill(claim) >= 1.0).then(|| (claim, Instant::now()));
    }

    /// Pausing throws away what was fetched, so a sink that is merely busy is waited for instead.
    /// A partition is paused when waiting would starve the others, or keep the consumer from its group.
    pub(super) fn pause_and_resume(&mut self) -> Result<()> {
        let (scheduler, now) = (&self.dispatcher.scheduler, Instant::now());
        let is_starved = scheduler.is_starved(now);
        let must_pause = self.blocked.take_if(|(_, since)| is_starved || now - *since > PATIENCE).is_some();
        for holding in self.held.iter_mut() {
            let (fill, own_fill) = (scheduler.fill(holding.claim), scheduler.ledger(holding.claim).fill());
            let has_room = |pause: &Pause| {
                let is_half_empty = if pause.for_memory { fill } else { own_fill } < 0.5;
                is_half_empty || (fill < 1.0 && is_starved && now - pause.since > PATIENCE)
            };
            let position = Offset::Offset(scheduler.ledger(holding.claim).read_position());
            let list = || Partition::list([(&holding.partition, position)]);
            match &holding.pause {
                None if must_pause && fill >= 1.0 => {
                    self.consumer.pause(&list())?;
                    tracing::debug!(sink = self.sink.name, "pausing {}: its window is full", holding.partition);
                    holding.pause = Some(Pause { since: now, for_memory: own_fill < 1.0 });
                }
                Some(pause) if has_room(pause) => {
                    self.consumer.resume(&list())?;
                    // Seeking to where it is wakes the fetcher, which could otherwise sleep for a second.
                    let _ = self.consumer.seek_partitions(list(), Duration::ZERO);
                    holding.pause = None;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
