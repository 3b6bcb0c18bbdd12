//! One sink's membership of its consumer group: records in, commits out.

mod assignment;
mod commit;
mod intake;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::OptionFuture;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use self::commit::Committed;
use crate::app::App;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::scheduler::{Checkpoint, Claim};
use crate::engine::status::State;
use crate::kafka::{Context, Partition, Rebalance};
use crate::routes::Router;
use crate::sink_handle::SinkHandle;

/// How often commits, pauses and the status are seen to.
const TICK: Duration = Duration::from_millis(200);
/// How long the last commit, and leaving the group, may each take.
pub const FAREWELL: Duration = Duration::from_secs(3);

pub struct Pump {
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    consumer: Arc<BaseConsumer<Context>>,
    has_more: Arc<Notify>,
    /// Some topic is left unread until the config gives a `start`.
    lacks_start: bool,
    router: Router,
    dispatcher: Dispatcher,
    held: Held,
    /// The window was found full for this claim. Until it has room, the consumer is not polled.
    blocked: Option<(Claim, Instant)>,
    /// Set at each tick: however slow the sink is, the consumer must hear from its group.
    must_poll: bool,
    /// Partitions whose position may no longer be in Kafka. Nothing is read until they have been looked at.
    in_doubt: Vec<Partition>,
    /// The rebalance that is being worked on. The group waits for it.
    rebalance: Option<Rebalance>,
    commit: Option<JoinHandle<Committed>>,
    last_commit: Instant,
}

/// This worker's partitions, by topic and number.
#[derive(Default)]
struct Held(FxHashMap<Arc<str>, FxHashMap<i32, Holding>>);

struct Holding {
    partition: Partition,
    claim: Claim,
    /// What the broker is known to have.
    committed: Option<Checkpoint>,
    committed_at: Option<Instant>,
    /// The leader epoch of the last record that was read.
    read_epoch: Option<i32>,
    /// The leader epoch at which the log was last found to hold all that was read.
    verified_epoch: Option<i32>,
    /// The broker has dropped that commit, as it does when a topic is deleted.
    commit_vanished: bool,
    pause: Option<Pause>,
    /// The client's position when fetching began. Until it changes, it may stem from an older assignment.
    stale_position: Option<rdkafka::Offset>,
}

struct Pause {
    since: Instant,
    /// The whole sink's window was full, not just this partition's.
    for_memory: bool,
}

impl Held {
    fn get_mut(&mut self, topic: &str, number: i32) -> Option<&mut Holding> {
        self.0.get_mut(topic)?.get_mut(&number)
    }

    fn insert(&mut self, holding: Holding) {
        self.0.entry(holding.partition.topic.clone()).or_default().insert(holding.partition.number, holding);
    }

    fn remove(&mut self, partition: &Partition) -> Option<Holding> {
        self.0.get_mut(&partition.topic)?.remove(&partition.number)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Holding> {
        self.0.values_mut().flat_map(|partitions| partitions.values_mut())
    }

    fn partitions(&self) -> Vec<Partition> {
        self.0.values().flat_map(|partitions| partitions.values().map(|holding| holding.partition.clone())).collect()
    }
}

impl Pump {
    /// Joins the sink's group.
    pub fn join(app: &Arc<App>, sink: &Arc<SinkHandle>, router: Router, topics: &[String]) -> Result<Self> {
        let (consumer, has_more) = app.kafka.waking_consumer(&app.config.group(&sink.name))?;
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(Self {
            app: app.clone(),
            sink: sink.clone(),
            consumer,
            has_more,
            lacks_start: topics.len() < app.topics_of(&sink.name).len(),
            router,
            dispatcher: Dispatcher::new(app.clone(), sink.clone(), Dispatcher::limits_of(sink)),
            held: Held::default(),
            blocked: None,
            must_poll: false,
            in_doubt: Vec::new(),
            rebalance: None,
            commit: None,
            last_commit: Instant::now(),
        })
    }

    /// Works until the client breaks or the config is reloaded, after which even the records in the window must be
    /// routed anew. It can be cancelled at any point.
    pub async fn serve(&mut self) -> Result<()> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.dispatcher.scheduler.set_paused(self.router.routing.is_paused(&self.sink.name), Instant::now());
        loop {
            let has_more = self.read_records()?;
            self.follow_group().await?;
            tokio::select! {
                            biased;
                            _ = ticks.tick() => {
                                if !Arc::ptr_eq(&self.router.routing, &self.app.routing()) {
                                    return Ok(());
                                }
                                self.must_poll = true;
                                self.notice_elections();
            self.pause_and_resume()?;
                                self.start_commit();
                                self.publish_status();
                            }
                            Some(committed) = OptionFuture::from(self.commit.as_mut()) => self.end_commit(committed?),
                            () = self.dispatcher.step() => {}
                            () = tokio::task::yield_now(), if has_more => {}
                            () = self.has_more.notified(), if self.blocked.is_none() => {}
                        }
        }
    }

    /// Drains, commits and leaves the group, in bounded time whatever the broker and the sink do.
    pub async fn leave(mut self) {
        self.give_up(&self.held.partitions()).await;
        self.sink.status.now.lock().state = State::Idle;
        let (consumer, rebalance) = (self.consumer, self.rebalance);
        let closing = tokio::task::spawn_blocking(move || {
            rebalance.inspect(|rebalance| drop(rebalance.accept(&consumer)));
            Context::stop_deferring(&consumer);
        });
        let _ = tokio::time::timeout(FAREWELL, closing).await;
    }

    /// A log that is cut and then stays quiet brings no record to tell of its new leader.
    fn notice_elections(&mut self) {
        let status = self.sink.status.now.lock();
        for holding in self.held.iter_mut() {
            let leader_epoch = status.bounds.get(&holding.partition).and_then(|bounds| bounds.leader_epoch);
            if leader_epoch > holding.verified_epoch {
                holding.verified_epoch = leader_epoch;
                self.in_doubt.push(holding.partition.clone());
            }
        }
    }

    fn publish_status(&mut self) {
        let mut status = self.sink.status.now.lock();
        status.state = match self.router.routing.is_paused(&self.sink.name) {
            true => State::Paused,
            false if self.dispatcher.alarm.cause.is_some() => State::Failing,
            false if self.lacks_start => State::Waiting,
            false => State::Running,
        };
        (status.finished, status.oldest) = Default::default();
        for holding in self.held.iter_mut() {
            let ledger = self.dispatcher.scheduler.ledger(holding.claim);
            status.finished.insert(holding.partition.clone(), ledger.finished());
            status.oldest = status.oldest.into_iter().chain(ledger.oldest_time()).min();
        }
    }
}
