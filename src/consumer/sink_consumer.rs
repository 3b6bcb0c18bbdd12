//! One sink's Kafka consumer. It tells a [`Member`] what the client reports, and does what the member decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_engine::{Dispatcher, Engine, Offsets, Partition, Router, SinkClient, State};
use futures::future::OptionFuture;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::broker::CommitResults;
use super::group::{Action, Fetched, Member, SHUTDOWN_TIMEOUT, Survey};
use super::{broker, notices};
use crate::kafka::{
    Bounds, Context, Inspector, Kafka, Rebalance, leader_epoch_of, partition_list, partition_of,
    position_of, record_of,
};

/// How often commits, pauses and the status are seen to.
const TICK: Duration = Duration::from_millis(200);
/// The most records that are read before deliveries get their turn.
const BURST: usize = 256;

/// What the consumers of all sinks share.
pub struct ConsumerSetup {
    pub kafka: Arc<Kafka>,
    pub engine: Arc<Engine>,
    pub drain_for: Duration,
    /// What each partition held a few seconds ago.
    pub bounds: watch::Receiver<BTreeMap<Partition, Bounds>>,
}

impl ConsumerSetup {
    pub fn topics_of(&self, sink: &SinkClient) -> Vec<String> {
        self.kafka.topics_of(&self.engine.routing(), &sink.name)
    }
}

pub struct SinkConsumer {
    setup: Arc<ConsumerSetup>,
    sink: Arc<SinkClient>,
    client: Arc<BaseConsumer<Context>>,
    /// Tells when the client's queue is no longer empty.
    has_more: Arc<Notify>,
    member: Member,
    router: Router,
    dispatcher: Dispatcher,
    ticks: Interval,
    /// Some topic is left unread until the config gives a `start`.
    lacks_start: bool,
    /// The rebalance that the member is working on. The group waits for it.
    rebalance: Option<Rebalance>,
    survey: Option<AbortOnDropHandle<Result<Survey>>>,
    commit: Option<JoinHandle<Result<CommitResults>>>,
}

/// What ended a wait.
#[derive(PartialEq)]
enum Wake {
    Tick,
    Other,
}

impl SinkConsumer {
    /// Joins the sink's group.
    pub fn join(
        setup: &Arc<ConsumerSetup>,
        sink: &Arc<SinkClient>,
        router: Router,
        topics: &[String],
    ) -> Result<Self> {
        let (client, has_more) = setup
            .kafka
            .clients
            .waking_consumer(&setup.kafka.group(&sink.name))?;
        client.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;

        let now = Instant::now();
        let mut dispatcher = Dispatcher::new(
            setup.engine.clone(),
            sink.clone(),
            Dispatcher::limits_of(sink),
        );
        dispatcher.scheduler.set_paused(sink.is_paused(), now);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            setup: setup.clone(),
            sink: sink.clone(),
            client,
            has_more,
            member: Member::new(setup.drain_for, now),
            router,
            dispatcher,
            ticks,
            lacks_start: topics.len() < setup.topics_of(sink).len(),
            rebalance: None,
            survey: None,
            commit: None,
        })
    }

    /// Works until the client breaks or the config is reloaded, after which even the records in the window must be
    /// routed anew. It can be cancelled at any point.
    pub async fn serve(&mut self) -> Result<()> {
        loop {
            let may_have_more = self.read_records()?;
            while self.begin_rebalance() {
                self.perform_actions()?;
            }
            self.perform_actions()?;
            if self.wait(may_have_more).await? == Wake::Tick
                && self.member.is_reading()
                && self.was_reloaded()
            {
                return Ok(());
            }
            self.perform_actions()?;
        }
    }

    /// Drains, commits and leaves the group, in bounded time whatever the broker and the sink do.
    pub async fn leave(mut self) {
        self.survey = None;
        let unanswered = self.rebalance.take();
        self.revoke(
            self.member
                .partitions()
                .map(|state| state.partition.clone())
                .collect(),
        );
        loop {
            // Leaving goes on whatever fails. If the client has broken, the member's deadlines end this.
            let has_performed_all = self.perform_actions().is_ok();
            if has_performed_all && self.member.is_reading() {
                break;
            }
            let _ = self.wait(false).await;
        }
        self.sink.status.now.lock().state = State::Idle;

        let client = self.client;
        let closing = tokio::task::spawn_blocking(move || {
            if let Some(rebalance) = unanswered {
                let _ = rebalance.accept(&client);
            }
            Context::stop_deferring(&client);
        });
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, closing).await;
    }

    /// Makes deliveries until something happens, and tells the member of it.
    async fn wait(&mut self, may_have_more: bool) -> Result<Wake> {
        tokio::select! {
            biased;
            _ = self.ticks.tick() => {
                self.tick();
                return Ok(Wake::Tick);
            }
            Some(ended) = OptionFuture::from(self.commit.as_mut()) => {
                self.end_commit(ended.unwrap_or_else(|panic| Err(panic.into())));
            }
            Some(ended) = OptionFuture::from(self.survey.as_mut()) => {
                self.survey = None;
                self.member.on_survey(&mut self.dispatcher.scheduler, ended??, Instant::now());
            }
            () = self.dispatcher.step() => {}
            () = tokio::task::yield_now(), if may_have_more => {}
            () = self.has_more.notified(), if !self.member.is_window_full() => {}
        }
        Ok(Wake::Other)
    }

    /// Says whether more records may be waiting.
    fn read_records(&mut self) -> Result<bool> {
        let client = self.client.clone();
        let now = Instant::now();
        let enough_jobs = self.dispatcher.scheduler.jobs() + self.dispatcher.scheduler.stride();
        for _ in 0..BURST {
            if self.dispatcher.scheduler.jobs() >= enough_jobs {
                break;
            }
            if !self.member.may_poll(&self.dispatcher.scheduler, now) {
                return Ok(false);
            }
            match client.poll(Duration::ZERO) {
                None => return Ok(false),
                Some(Ok(message)) => self.take(&message, now),
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    // After the seek, the same positions would be taken for stale ones.
                    self.pass_on_positions();
                    self.member.on_offset_out_of_range();
                }
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    bail!("the Kafka client failed: {code}")
                }
                // The client has logged it, and recovers by itself.
                Some(Err(_)) => {}
            }
        }
        Ok(true)
    }

    fn take(&mut self, message: &BorrowedMessage, now: Instant) {
        let fetched = Fetched {
            topic: message.topic(),
            partition: message.partition(),
            offset: message.offset(),
            leader_epoch: leader_epoch_of(message),
        };
        let Some(state) = self
            .member
            .on_record(&mut self.dispatcher.scheduler, &fetched)
        else {
            return;
        };
        let assignment = state.assignment;
        let position = || position_of(message, &state.partition);
        self.dispatcher.admit(
            assignment,
            fetched.offset,
            &record_of(message),
            position,
            &mut self.router,
        );
        self.member
            .on_admitted(&self.dispatcher.scheduler, assignment, now);
    }

    /// Says whether one was waiting, and the member was free for it.
    fn begin_rebalance(&mut self) -> bool {
        if !self.member.is_reading() {
            return false;
        }
        let Some(rebalance) = self.client.context().next_rebalance() else {
            return false;
        };
        let partitions_in =
            |list: &TopicPartitionList| list.elements().iter().map(partition_of).collect();
        match &rebalance {
            Rebalance::Assign(list) => self
                .member
                .on_assign(&self.dispatcher.scheduler, partitions_in(list)),
            Rebalance::Revoke(list) => self.revoke(partitions_in(list)),
        }
        self.rebalance = Some(rebalance);
        true
    }

    fn revoke(&mut self, partitions: Vec<Partition>) {
        self.pass_on_positions();
        self.member
            .on_revoke(&mut self.dispatcher.scheduler, partitions, Instant::now());
        self.notice_lost_assignment();
    }

    fn perform_actions(&mut self) -> Result<()> {
        while let Some(action) = self
            .member
            .next_action(&mut self.dispatcher.scheduler, Instant::now())
        {
            self.perform(action)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let inspector = Inspector::through(self.client.clone());
        match action {
            Action::Survey(request) => {
                let survey = broker::survey(
                    self.setup.kafka.clone(),
                    inspector,
                    request,
                    self.sink.settings.start,
                );
                self.survey = Some(AbortOnDropHandle::new(tokio::spawn(survey)));
            }
            Action::Assign(positions) => {
                self.rebalance = None;
                Rebalance::Assign(list_of(&positions)).accept(&self.client)?;
                self.begin_fetching(&positions);
            }
            Action::Seek(positions) => {
                // Only assigning a partition anew makes the client fetch it again after an error.
                self.client.incremental_unassign(&list_of(&positions))?;
                self.client.incremental_assign(&list_of(&positions))?;
                self.begin_fetching(&positions);
            }
            Action::Unassign => {
                if let Some(rebalance) = self.rebalance.take() {
                    rebalance.accept(&self.client)?;
                }
                self.has_more.notify_one();
            }
            Action::Commit(entries) => {
                self.commit = Some(tokio::spawn(broker::commit(inspector, entries)))
            }
            Action::Pause(partition) => {
                self.client
                    .pause(&partition_list([(&partition, Offset::Invalid)]))?;
                tracing::debug!(
                    sink = self.sink.name,
                    "pausing {partition}: its window is full"
                );
            }
            Action::Resume(partition, position) => {
                let list = partition_list([(&partition, Offset::Offset(position))]);
                self.client.resume(&list)?;
                // Seeking to where it is wakes the fetcher, which could otherwise sleep for a second.
                let _ = self.client.seek_partitions(list, Duration::ZERO);
            }
            Action::ClearPause(partition) => {
                let _ = self
                    .client
                    .resume(&partition_list([(&partition, Offset::Invalid)]));
            }
            Action::Report(notice) => {
                notices::report(&self.setup.engine.journal, &self.sink, notice)
            }
        }
        Ok(())
    }

    fn begin_fetching(&mut self, assigned: &Offsets) {
        let positions = self.positions();
        for partition in assigned.keys() {
            self.member
                .on_fetch_began(partition, positions.get(partition).copied());
        }
        self.has_more.notify_one();
    }

    fn end_commit(&mut self, results: Result<CommitResults>) {
        self.commit = None;
        if let Err(error) = &results {
            notices::report_failed_commit(&self.sink, error);
        }
        self.member.on_commit(results.ok(), Instant::now());
    }

    fn tick(&mut self) {
        self.member.on_bounds(&self.setup.bounds.borrow());
        self.pass_on_positions();
        self.notice_lost_assignment();
        self.member.on_tick(
            &self.dispatcher.scheduler,
            self.dispatcher.alarm.cause.clone(),
            Instant::now(),
        );
        self.publish_status();
    }

    fn pass_on_positions(&mut self) {
        for (partition, position) in self.positions() {
            self.member
                .on_position(&mut self.dispatcher.scheduler, &partition, position);
        }
    }

    fn notice_lost_assignment(&mut self) {
        if !self.member.is_reading() && self.client.assignment_lost() {
            self.member
                .on_assignment_lost(&mut self.dispatcher.scheduler, Instant::now());
        }
    }

    /// Where the client stands on each partition of which it has fetched something.
    fn positions(&self) -> Offsets {
        let mut positions = Offsets::new();
        for element in self.client.position().unwrap_or_default().elements() {
            if let Offset::Offset(position) = element.offset() {
                positions.insert(partition_of(&element), position);
            }
        }
        positions
    }

    fn was_reloaded(&self) -> bool {
        !Arc::ptr_eq(&self.router.routing, &self.setup.engine.routing())
    }

    fn publish_status(&self) {
        let mut status = self.sink.status.now.lock();
        status.state = if self.sink.is_paused() {
            State::Paused
        } else if self.dispatcher.alarm.cause.is_some() {
            State::Failing
        } else if self.lacks_start {
            State::Waiting
        } else {
            State::Running
        };
        let offsets = || {
            self.member
                .partitions()
                .map(|state| (state, self.dispatcher.scheduler.offsets(state.assignment)))
        };
        status.finished = offsets()
            .map(|(state, offsets)| (state.partition.clone(), offsets.finished()))
            .collect();
        status.oldest = offsets()
            .filter_map(|(_, offsets)| offsets.oldest_time())
            .min();
    }
}

fn list_of(positions: &Offsets) -> TopicPartitionList {
    partition_list(
        positions
            .iter()
            .map(|(partition, offset)| (partition, Offset::Offset(*offset))),
    )
}
