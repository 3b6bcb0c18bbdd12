//! Carries out what the schedulers decide: calls the sinks, and reports the endings.

use std::cell::LazyCell;
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use eventfan_core::DeliveryId;
use futures::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::Sleep;
use tokio_util::sync::{CancellationToken, PollSemaphore};

use super::alarm::Alarm;
use super::reporter::Reporter;
use super::skipped::Skipping;
use super::table::TableWriter;
use super::task;
use super::task::Task;
use crate::client::SinkClient;
use crate::engine::Engine;
use crate::parked::Order;
use crate::routing::{Router, Routing};
use crate::scheduler::{AssignmentId, Attempted, Call, Limits, Scheduler};
use crate::waits;

/// The window of one sink on one worker, over all its partitions.
const WINDOW_JOBS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;
/// When all windows together hold more than this, each sink gets an equal share of it.
const ALL_WINDOWS_BYTES: usize = 64 << 20;
/// The most deliveries that one worker parks for one sink.
pub const MAX_PARKED: usize = 2_000_000;
/// The most calls of one sink that wait for lookups.
const WAITING_CALLS: usize = 1024;

type Answered = (usize, Call<Task>, Vec<Attempted<Task>>);

/// It knows a sink by its place in the router's `sinks`.
pub struct Dispatcher {
    pub schedulers: Vec<Scheduler<Task>>,
    pub router: Router,
    /// Set for a replay.
    pub replay: Option<ReplayLog>,
    pub(super) engine: Arc<Engine>,
    pub(super) outlets: Vec<Outlet>,
    pub(super) reporter: Reporter,
    pub(super) table: TableWriter,
    pub(super) orders: VecDeque<PendingOrder>,
    /// Each is a task of its own, so that one busy sink can use several cores.
    calls: JoinSet<Answered>,
    timer: Pin<Box<Sleep>>,
}

/// The way out to one sink.
pub(super) struct Outlet {
    pub sink: Arc<SinkClient>,
    pub alarm: Alarm,
    pub skipping: Option<Skipping>,
    /// Records that it has been given since they were last added to its status.
    pub records: u64,
    /// The sink's, which lookups, approvals and replays use too.
    slots: PollSemaphore,
    /// Ends the waits for lookups at a drain. A new one is made when the scheduler's count of freezes changes.
    withdrawn: (u64, CancellationToken),
}

pub(super) struct PendingOrder {
    pub sink: usize,
    pub assignment: AssignmentId,
    pub offset: i64,
    pub mark: u64,
    pub key: String,
    pub order: Order,
}

pub struct ReplayLog {
    /// Who asked for it.
    pub actor: Arc<str>,
    /// The replay takes them out.
    pub endings: Vec<Ended>,
    /// The time of the first failure since a delivery last ended, and the latest one's masked cause.
    pub failing: Option<(Instant, String)>,
}

/// A delivery of a replay that has ended.
pub struct Ended {
    pub offset: i64,
    pub id: DeliveryId,
    pub is_delivered: bool,
}

impl Dispatcher {
    pub fn new(engine: Arc<Engine>, routing: Arc<Routing>, sinks: Vec<Arc<SinkClient>>) -> Self {
        let now = Instant::now();
        let scheduler = |sink: &Arc<SinkClient>| {
            let limits = Limits {
                concurrency: sink.concurrency,
                waiting_calls: 0,
                batch: sink.traits.batch.max(1),
                linger: sink.traits.linger,
                retry_for: sink.settings.retry_for.0,
                jobs: WINDOW_JOBS,
                bytes: WINDOW_BYTES,
                parked: Some(MAX_PARKED),
            };
            let mut scheduler = Scheduler::new(limits, fastrand::u64(..), now);
            scheduler.share_pace(sink.admission.pace.clone());
            scheduler
        };
        let outlet = |sink: &Arc<SinkClient>| Outlet {
            sink: sink.clone(),
            alarm: Alarm::default(),
            skipping: None,
            records: 0,
            slots: PollSemaphore::new(sink.admission.slots.clone()),
            withdrawn: Default::default(),
        };
        let mut dispatcher = Self {
            schedulers: sinks.iter().map(scheduler).collect(),
            outlets: sinks.iter().map(outlet).collect(),
            router: Router::new(routing.clone(), sinks),
            replay: None,
            reporter: Reporter::new(engine.clone()),
            table: TableWriter::new(engine.journal.clone()),
            orders: VecDeque::new(),
            engine,
            calls: JoinSet::new(),
            timer: Box::pin(tokio::time::sleep_until(now.into())),
        };
        dispatcher.take_up_rules(routing);
        dispatcher.on_tick(&[], now);
        dispatcher
    }

    /// Goes on by these routes. No partition may be assigned.
    pub fn take_up_rules(&mut self, routing: Arc<Routing>) {
        self.router = Router::new(routing, self.router.sinks.clone());
        let has_lookups = self.router.routing.lookups.is_some();
        for scheduler in &mut self.schedulers {
            scheduler.limits_mut().waiting_calls = if has_lookups { WAITING_CALLS } else { 0 };
        }
    }

    /// Starts no more calls to the sinks that are paused now, nor to those that are `held`. Call it a few times a second.
    pub fn on_tick(&mut self, held: &[usize], now: Instant) {
        for (place, Outlet { sink, alarm, .. }) in self.outlets.iter_mut().enumerate() {
            self.schedulers[place].set_paused(sink.is_paused() || held.contains(&place), now);
            alarm.note_lookup_waits(sink.admission.lookup_waits.load(Relaxed), now);
        }
    }

    /// From now on, the sink's parked deliveries that it covers are given up, and not tried.
    pub fn set_skipping(&mut self, sink: usize, skipping: Option<Skipping>) {
        self.outlets[sink].skipping = skipping;
    }

    /// Why a sink is failing or takes no more records, if so.
    pub fn trouble_of(&self, sink: usize, now: Instant) -> Option<String> {
        let scheduler = &self.schedulers[sink];
        let Outlet { sink, alarm, .. } = &self.outlets[sink];
        let is_full = scheduler.has_parked_its_most();
        let full = is_full.then(|| {
            format!("{MAX_PARKED} deliveries are parked, so further events wait in Kafka")
        });
        full.or_else(|| alarm.trouble(!scheduler.is_idle(), sink.settings.timeout.0, now))
    }

    /// Takes the calls and reports that have ended, and says whether there were any.
    pub(super) fn poll_endings(&mut self, context: &mut Context) -> bool {
        let mut has_progressed = false;
        while let Poll::Ready(Some(ended)) = self.calls.poll_join_next(context) {
            let (sink, call, outcomes) =
                ended.expect("a sink's panic is caught, and no call is aborted");
            self.settle(sink, call, outcomes);
            has_progressed = true;
        }
        loop {
            let written = match self.reporter.poll_written(context) {
                Poll::Ready(Some(written)) => Some(written),
                _ => self.table.poll_written(context),
            };
            let Some(written) = written else {
                return has_progressed;
            };
            for (sink, pending) in written {
                self.schedulers[sink].release(pending);
            }
            has_progressed = true;
        }
    }

    /// Starts a sink's calls that are due, and says when more may be. With no free slot, a freed one wakes it instead.
    pub(super) fn start_calls(
        &mut self,
        sink: usize,
        context: &mut Context,
        now: Instant,
    ) -> Option<Instant> {
        let outlet = &mut self.outlets[sink];
        let freezes = self.schedulers[sink].freezes();
        if outlet.withdrawn.0 != freezes {
            outlet.withdrawn.1.cancel();
            outlet.withdrawn = (freezes, CancellationToken::new());
        }
        while self.schedulers[sink].has_call_due(now) {
            // The slot comes first, so that a call which the scheduler counts as under way really is.
            let Poll::Ready(Some(slot)) = self.outlets[sink].slots.poll_acquire(context) else {
                return None;
            };
            if let Some(call) = self.schedulers[sink].next_call(now) {
                self.start(sink, call, slot);
            }
        }
        // A wait for a slot that is left standing would be given one, and keep it from the sink's other callers.
        let outlet = &mut self.outlets[sink];
        outlet.slots = outlet.slots.clone();
        self.schedulers[sink].next_call_at(now)
    }

    fn start(&mut self, place: usize, mut call: Call<Task>, slot: OwnedSemaphorePermit) {
        for task in call.retried_payloads() {
            task.planned.delivery.is_retry = true;
        }
        let outlet = &mut self.outlets[place];
        outlet.alarm.call_began();
        let sink = outlet.sink.clone();
        let has_lookups = self.router.routing.lookups.is_some();
        let withdrawn = has_lookups.then(|| outlet.withdrawn.1.clone());
        self.calls.spawn(async move {
            let attempt = task::attempt(&sink, call.payloads().collect());
            let outcomes = waits::holding(sink.admission.clone(), slot, withdrawn, attempt).await;
            (place, call, outcomes)
        });
    }

    /// Many sinks that are down or slow must not each fill a whole window.
    pub(super) fn share_memory(&mut self) {
        let total: usize = self.schedulers.iter().map(Scheduler::bytes).sum();
        let share = ALL_WINDOWS_BYTES / self.schedulers.len().max(1);
        let limit = if total > ALL_WINDOWS_BYTES {
            share.min(WINDOW_BYTES)
        } else {
            WINDOW_BYTES
        };
        for scheduler in &mut self.schedulers {
            scheduler.limits_mut().bytes = limit;
        }
    }

    /// Ready once that time has come.
    pub(super) fn poll_timer(&mut self, time: Instant, context: &mut Context) -> Poll<()> {
        self.timer.as_mut().reset(time.into());
        self.timer.poll_unpin(context)
    }

    /// One answer to a batch may echo any of its events, and afterwards each cause is known with its own event alone.
    fn hide_echoes_of_batch(&self, call: &Call<Task>, outcomes: &mut [Attempted<Task>]) {
        let hidden = LazyCell::new(|| {
            self.engine
                .journal
                .masks
                .hidden_in(call.payloads().map(|task| task.delivery().event()))
        });
        let mut hidden_causes = HashMap::new();
        for outcome in outcomes {
            if let Attempted::Verdict(Err(failure)) = outcome {
                let known = hidden_causes.entry(failure.cause.clone());
                failure.cause = known
                    .or_insert_with_key(|cause| hidden.hide_in(cause))
                    .clone();
            }
        }
    }

    fn settle(&mut self, place: usize, call: Call<Task>, mut outcomes: Vec<Attempted<Task>>) {
        if outcomes.len() > 1 {
            self.hide_echoes_of_batch(&call, &mut outcomes);
        }
        let Outlet { sink, alarm, .. } = &mut self.outlets[place];
        let now = Instant::now();
        for (task, outcome) in call.payloads().zip(&outcomes) {
            match outcome {
                Attempted::Verdict(verdict) => {
                    if let (Some(log), Err(failure)) = (&mut self.replay, verdict) {
                        let since = log.failing.take().map_or(now, |(since, _)| since);
                        let masks = &self.engine.journal.masks;
                        let cause = masks.hide(&failure.cause, task.delivery().event());
                        log.failing = Some((since, cause));
                    }
                    task.planned.route.counts.count(verdict);
                    alarm.observe(&self.engine.journal, sink, task.delivery(), verdict);
                }
                Attempted::Replaced(parts) => self.reporter.report_split(sink, task, parts),
                Attempted::Untried => {}
            }
        }
        alarm.call_ended(now);
        let scheduler = &mut self.schedulers[place];
        for concluded in scheduler.settle(call, outcomes, now) {
            let actor = self.replay.as_mut().map(|log| {
                log.failing = None;
                log.endings.push(Ended {
                    offset: concluded.pending.offset,
                    id: concluded.payload.delivery().id,
                    is_delivered: concluded.verdict.is_ok(),
                });
                &*log.actor
            });
            if let Some(pending) = self.reporter.report(sink, concluded, actor, now) {
                scheduler.release(pending);
            }
        }
    }
}
