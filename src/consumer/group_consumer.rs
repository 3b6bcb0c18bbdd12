//! One group's Kafka clients. It tells a [`Member`] what they report, and does what the member decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_engine::{Arrival, Dispatcher, Partition, Routing, RowKey};
use futures::future::OptionFuture;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, TopicPartitionList};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::broker::{Broker, Surveyed};
use super::group::{Action, Fetched, Member, READERS, SHUTDOWN_TIMEOUT};
use super::lots::KeyedOrder;
use super::orders::next_orders;
use super::plan::Plan;
use super::readers::Readers;
use super::setup::{Group, Setup};
use super::{notices, status};
use crate::kafka::{
    Context, GroupInUse, Inspector, Rebalance, Tail, has_queued_events, leader_epoch_of,
    partition_of, position_of, record_of,
};

/// How often commits, seats and the status are seen to.
const TICK: Duration = Duration::from_millis(200);
/// The most records that a reader gives before deliveries get their turn.
const BURST_RECORDS: usize = 256;
/// It also ends at this many calls' worth. A quick receiver answers in between, and so needs few connections.
const BURST_CALLS: f64 = 32.0;

pub struct GroupConsumer {
    broker: Broker,
    plan: Arc<Plan>,
    /// The plan that the member is draining for.
    next_plan: Option<Arc<Plan>>,
    /// It holds the membership and commits. It fetches nothing, so no sink can keep it from its group.
    client: Arc<BaseConsumer<Context>>,
    has_news: Arc<Notify>,
    readers: Readers,
    member: Member,
    dispatcher: Dispatcher,
    /// The sinks that the latest record held something for.
    given: Vec<usize>,
    ticks: Interval,
    /// The revocation that the member is working on. The group waits for it.
    revocation: Option<Rebalance>,
    survey: Option<AbortOnDropHandle<Result<Surveyed>>>,
    commit: Option<JoinHandle<Result<BTreeSet<Partition>>>>,
    /// It rests here while nothing is parked.
    order_tail: Option<Tail>,
    orders: Option<AbortOnDropHandle<(Tail, Vec<KeyedOrder>)>>,
}

impl GroupConsumer {
    pub async fn join(setup: &Arc<Setup>, group: &Arc<Group>, plan: Plan) -> Result<Self> {
        let kafka = &setup.kafka;
        // Earlier orders are found with the rows that they are about.
        let order_tail = Tail::from_end(kafka, &kafka.parked_topic).await?;
        let has_news = Arc::default();
        let client = kafka
            .clients
            .waking_consumer(&kafka.group(&group.name), &has_news)?;
        client.subscribe(&plan.subscription())?;

        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let plan = Arc::new(plan);
        let mut consumer = Self {
            broker: Broker {
                setup: setup.clone(),
                group: group.clone(),
                inspector: Inspector::through(client.clone()),
            },
            client,
            has_news,
            readers: Readers::default(),
            member: Member::new(group.sinks.len(), setup.drain_for, Instant::now()),
            dispatcher: Dispatcher::new(
                setup.engine.clone(),
                plan.routing.clone(),
                group.sinks.clone(),
            ),
            plan: plan.clone(),
            next_plan: None,
            given: Vec::new(),
            ticks,
            revocation: None,
            survey: None,
            commit: None,
            order_tail: Some(order_tail),
            orders: None,
        };
        consumer.take_up(plan);
        Ok(consumer)
    }

    /// Works until something breaks, or a reload leaves it nothing to read. It can be cancelled at any point.
    pub async fn serve(&mut self) -> Result<()> {
        loop {
            let mut may_have_more = false;
            if self.may_read() {
                for reader in 0..READERS {
                    may_have_more |= self.read_records(reader)?;
                }
            }
            self.perform_actions()?;
            while self.begin_rebalance()? {
                self.perform_actions()?;
            }
            let has_ticked = self.wait(may_have_more).await?;
            if has_ticked
                && self.member.is_steady()
                && let Some(routing) = self.news()
            {
                let plan = Plan::make(&self.broker.setup, &self.broker.group, routing).await?;
                if plan.subscription().is_empty() {
                    return Ok(());
                }
                self.change_plan(Arc::new(plan));
            }
            self.perform_actions()?;
        }
    }

    /// A mere skip concerns only its own sink. Anything else drains them all.
    fn change_plan(&mut self, plan: Arc<Plan>) {
        let schedulers = &mut self.dispatcher.schedulers;
        if !plan.reads_as(&self.plan) {
            self.next_plan = Some(plan);
            return self.member.on_reload(schedulers, Instant::now());
        }
        let mut skips = Vec::new();
        for (place, (new, old)) in plan.sinks.iter().zip(&self.plan.sinks).enumerate() {
            if let Some(skipping) = new.skipping.as_ref().filter(|_| new.skip != old.skip) {
                skips.push((place, &skipping.ends));
            }
        }
        self.member.on_skip(schedulers, &skips, Instant::now());
        self.take_up(plan);
    }

    fn take_up(&mut self, plan: Arc<Plan>) {
        for (place, sink) in plan.sinks.iter().enumerate() {
            self.dispatcher.set_skipping(place, sink.skipping.clone());
        }
        self.plan = plan;
    }

    /// Drains, commits and leaves the group, in bounded time whatever the broker and the sinks do.
    pub async fn leave(mut self) {
        self.survey = None;
        let unanswered = self.revocation.take();
        self.pass_on_positions();
        self.member
            .on_leave(&mut self.dispatcher.schedulers, Instant::now());
        loop {
            self.notice_lost_assignment();
            // Leaving goes on whatever fails. If a client has broken, the member's deadlines end this.
            let has_performed_all = self.perform_actions().is_ok();
            if has_performed_all && self.member.is_steady() {
                break;
            }
            let _ = self.wait(false).await;
        }
        status::withdraw(&self.dispatcher);

        let client = self.client;
        drop(self.broker);
        let closing = tokio::task::spawn_blocking(move || {
            if let Some(rebalance) = unanswered {
                let _ = rebalance.accept(&client);
            }
            Context::stop_deferring(&client);
        });
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, closing).await;
    }

    /// Makes deliveries until something happens, and tells the member of it. Says whether that was a tick.
    async fn wait(&mut self, may_have_more: bool) -> Result<bool> {
        let [first, second] = &self.readers.has_more;
        tokio::select! {
            biased;
            _ = self.ticks.tick() => return self.tick().map(|()| true),
            () = self.has_news.notified() => self.poll_group()?,
            Some(ended) = OptionFuture::from(self.commit.as_mut()) => {
                self.end_commit(ended.unwrap_or_else(|panic| Err(panic.into())))?;
            }
            Some(ended) = OptionFuture::from(self.survey.as_mut()) => {
                self.survey = None;
                let (survey, orders) = ended??;
                self.member.on_survey(&mut self.dispatcher.schedulers, survey, Instant::now());
                self.pass_on_orders(orders);
            }
            // An order about a partition that is being surveyed must wait until the member has that.
            Some(ended) = OptionFuture::from(self.orders.as_mut()), if self.survey.is_none() => {
                self.orders = None;
                let (tail, orders) = ended?;
                self.order_tail = Some(tail);
                self.pass_on_orders(orders);
            }
            stepped = self.dispatcher.step() => {
                stepped?;
                // The calls that have just been started may be waiting for this very thread.
                tokio::task::yield_now().await;
            }
            () = tokio::task::yield_now(), if may_have_more => {}
            () = first.notified(), if !self.member.is_held(0) => {}
            () = second.notified(), if !self.member.is_held(1) => {}
        }
        Ok(false)
    }

    /// Serves the client's rebalances, errors and requests for a token.
    fn poll_group(&mut self) -> Result<()> {
        // Even a poll that finds nothing is needed, or the client leaves its group.
        loop {
            match self.client.poll(Duration::ZERO) {
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    bail!("the Kafka client failed: {code}")
                }
                Some(Err(KafkaError::MessageConsumption(
                    code @ RDKafkaErrorCode::GroupAuthorizationFailed,
                ))) => {
                    bail!("cannot join the group: {code}")
                }
                _ if has_queued_events(&self.client) => {}
                _ => return Ok(()),
            }
        }
    }

    /// Says whether more records may be waiting.
    fn read_records(&mut self, reader: usize) -> Result<bool> {
        let Some(client) = self.readers.client(reader) else {
            return Ok(false);
        };
        let now = Instant::now();
        let mut calls = 0.0;
        for _ in 0..BURST_RECORDS {
            if calls >= BURST_CALLS {
                break;
            }
            if !self.member.may_poll(reader, &self.dispatcher.schedulers) {
                return Ok(false);
            }
            match client.poll(Duration::ZERO) {
                None if has_queued_events(&client) => {}
                None => return Ok(false),
                Some(Ok(message)) => {
                    self.take(reader, &message, now);
                    let sinks = &self.dispatcher.router.sinks;
                    calls += self
                        .given
                        .drain(..)
                        .map(|sink| 1.0 / sinks[sink].traits.batch.max(1) as f64)
                        .sum::<f64>();
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    self.pass_on_positions();
                    self.member.on_offset_out_of_range(
                        reader,
                        &mut self.dispatcher.schedulers,
                        now,
                    );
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

    fn take(&mut self, reader: usize, message: &BorrowedMessage, now: Instant) {
        let fetched = Fetched {
            reader,
            topic: message.topic(),
            partition: message.partition(),
            offset: message.offset(),
            leader_epoch: leader_epoch_of(message),
        };
        let partitions = self.member.partition_count();
        let Some((partition, cursor)) =
            self.member
                .on_record(&mut self.dispatcher.schedulers, &fetched, now)
        else {
            return;
        };
        let arrival = Arrival {
            record: &record_of(message),
            offset: fetched.offset,
            time_ms: message.timestamp().to_millis().unwrap_or(0),
            position: || position_of(message, partition),
            riders: &cursor.riders,
            past: &mut cursor.past,
            partitions,
        };
        self.dispatcher.admit(arrival, &mut self.given, now);
        self.member
            .on_admitted(&mut self.dispatcher.schedulers, &fetched, &self.given, now);
    }

    /// Says whether one was waiting, and the member was free for it.
    fn begin_rebalance(&mut self) -> Result<bool> {
        if !self.member.is_steady() {
            return Ok(false);
        }
        let Some(rebalance) = self.client.context().next_rebalance() else {
            return Ok(false);
        };
        let partitions_in =
            |list: &TopicPartitionList| list.elements().iter().map(partition_of).collect();
        match &rebalance {
            Rebalance::Assign(list) => {
                rebalance.accept(&self.client)?;
                status::note_joined(&self.dispatcher);
                self.member.on_assign(partitions_in(list));
            }
            Rebalance::Revoke(list) => {
                self.pass_on_positions();
                self.member.on_revoke(
                    &mut self.dispatcher.schedulers,
                    partitions_in(list),
                    Instant::now(),
                );
                self.revocation = Some(rebalance);
                self.notice_lost_assignment();
            }
        }
        Ok(true)
    }

    fn perform_actions(&mut self) -> Result<()> {
        while let Some(action) = self
            .member
            .next_action(&mut self.dispatcher.schedulers, Instant::now())?
        {
            self.perform(action)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let Broker { setup, group, .. } = &self.broker;
        match action {
            Action::Survey(request) => {
                let survey = self.broker.clone().survey(self.plan.clone(), request);
                self.survey = Some(AbortOnDropHandle::new(tokio::spawn(survey)));
            }
            Action::Fetch(reader, positions) => {
                self.readers.fetch(&setup.kafka, reader, &positions)?;
                for (partition, position) in self.readers.positions(reader) {
                    if positions.contains_key(&partition) {
                        self.member.on_fetch_began(reader, &partition, position);
                    }
                }
            }
            Action::Stop(reader, partition) => self.readers.stop(reader, &partition)?,
            Action::Unassign => {
                if let Some(rebalance) = self.revocation.take() {
                    rebalance.accept(&self.client)?;
                }
            }
            Action::TakeUpRules => {
                let plan = self.next_plan.take().expect("a reload has a plan");
                // The member stays in its group, which rebalances only if other topics are read now.
                if plan.subscription() != self.plan.subscription() {
                    self.client.subscribe(&plan.subscription())?;
                }
                self.dispatcher.take_up_rules(plan.routing.clone());
                self.take_up(plan);
            }
            Action::Commit(round) => {
                self.commit = Some(tokio::spawn(self.broker.clone().commit(round)))
            }
            Action::Report(notice) => notices::report(&setup.engine.journal, &group.sinks, notice),
        }
        Ok(())
    }

    /// Fails if a worker of an earlier release has come back, which would deliver the same events.
    fn end_commit(&mut self, vanished: Result<BTreeSet<Partition>>) -> Result<()> {
        self.commit = None;
        let schedulers = &mut self.dispatcher.schedulers;
        self.member
            .on_commit(schedulers, vanished.as_ref().ok().cloned(), Instant::now());
        match vanished {
            Err(error) if error.is::<GroupInUse>() => return Err(error),
            Err(error) => notices::report_failed_commit(&error),
            Ok(_) => {}
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        self.pass_on_positions();
        self.notice_lost_assignment();
        // A sink that is told to skip must not go on meanwhile, even if it has been resumed since.
        let to_skip = self
            .plan
            .new_skips(&self.broker.setup.presence.control.table());
        self.dispatcher.on_tick(&to_skip, now);
        let schedulers = &mut self.dispatcher.schedulers;
        self.member
            .on_bounds(schedulers, &self.broker.setup.bounds.borrow(), now);
        self.member.on_tick(schedulers, now);

        let has_parked = schedulers.iter().any(|scheduler| scheduler.parked() > 0);
        if let Some(tail) = self.order_tail.take_if(|_| has_parked) {
            let looking = next_orders(self.broker.setup.kafka.clone(), tail);
            self.orders = Some(AbortOnDropHandle::new(tokio::spawn(looking)));
        }
        status::publish(&self.member, &mut self.dispatcher, &self.plan, now);
        status::see_to_skips(&self.member, &mut self.dispatcher, &self.plan)?;
        self.poll_group()?;
        self.dispatcher.obey_orders(now)
    }

    fn pass_on_positions(&mut self) {
        for reader in 0..READERS {
            for (partition, position) in self.readers.positions(reader) {
                self.member.on_position(reader, &partition, position);
            }
        }
    }

    /// Those about other workers' partitions are left to them.
    fn pass_on_orders(&mut self, orders: Vec<KeyedOrder>) {
        for (key, order) in orders {
            let Some(key) = RowKey::parse(key.as_bytes()) else {
                continue;
            };
            if let Some(sink) = self
                .broker
                .group
                .sinks
                .iter()
                .position(|sink| sink.id == key.sink)
                && let Some(assignment) = self.member.assignment(sink, &key.input_partition())
            {
                self.dispatcher.take_order(sink, assignment, &key, order);
            }
        }
    }

    fn notice_lost_assignment(&mut self) {
        if !self.member.is_steady() && self.client.assignment_lost() {
            self.member
                .on_assignment_lost(&mut self.dispatcher.schedulers);
        }
    }

    fn may_read(&self) -> bool {
        self.broker.setup.presence.may_read(&self.plan.routing)
    }

    /// The routing for a new plan, if one is called for.
    fn news(&self) -> Option<Arc<Routing>> {
        let presence = &self.broker.setup.presence;
        let routing = presence.routing()?;
        let was_reloaded = !Arc::ptr_eq(&routing, &self.plan.routing);
        let is_news = was_reloaded || self.plan.is_outdated(&presence.control.table());
        // A group whose sinks have changed is about to be stopped, and started anew.
        (is_news && self.broker.group.is_in(&routing)).then_some(routing)
    }
}
