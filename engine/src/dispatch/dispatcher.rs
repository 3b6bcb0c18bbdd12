//! Carries out what the scheduler decides: calls the sink, and reports the endings.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use eventfan_core::{DeliveryId, Event, Position};
use eventfan_decode::{Decoded, Record};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Sleep;
use tokio_util::sync::PollSemaphore;

use super::alarm::Alarm;
use super::reporter::Reporter;
use super::task;
use super::task::Task;
use crate::client::SinkClient;
use crate::dead::DeadLetter;
use crate::engine::Engine;
use crate::routing::Router;
use crate::scheduler::{AssignmentId, Attempted, Call, Limits, RecordInfo, Scheduler};

/// The window of one sink on one worker, over all its partitions.
const WINDOW_JOBS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;

type Answered = (Call<Task>, Vec<Attempted<Task>>);

pub struct Dispatcher {
    pub scheduler: Scheduler<Task>,
    pub reporter: Reporter,
    pub alarm: Alarm,
    /// Set for a replay.
    pub replay: Option<ReplayLog>,
    engine: Arc<Engine>,
    sink: Arc<SinkClient>,
    calls: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// The sink's, which approvals and replays use too.
    slots: PollSemaphore,
    timer: Pin<Box<Sleep>>,
}

pub struct ReplayLog {
    /// Who asked for it.
    pub actor: Arc<str>,
    /// The replay takes them out.
    pub endings: Vec<Ended>,
}

/// A delivery of a replay that has ended.
pub struct Ended {
    pub offset: i64,
    pub id: DeliveryId,
    pub is_delivered: bool,
}

impl Dispatcher {
    pub fn limits_of(sink: &SinkClient) -> Limits {
        Limits {
            concurrency: sink.concurrency,
            batch: sink.traits.batch.max(1),
            linger: sink.traits.linger,
            interval: None,
            retry_for: sink.settings.retry_for.0,
            jobs: WINDOW_JOBS,
            bytes: WINDOW_BYTES,
        }
    }

    /// It keeps to the sink's rate, unless `limits` has an interval of its own.
    pub fn new(engine: Arc<Engine>, sink: Arc<SinkClient>, limits: Limits) -> Self {
        let has_own_rate = limits.interval.is_some();
        let mut scheduler = Scheduler::new(limits, fastrand::u64(..), Instant::now());
        if !has_own_rate {
            scheduler.share_pace(sink.pace.clone());
        }
        Self {
            scheduler,
            reporter: Reporter::new(engine.clone(), sink.clone()),
            alarm: Alarm::default(),
            replay: None,
            slots: PollSemaphore::new(sink.slots.clone()),
            engine,
            sink,
            calls: FuturesUnordered::new(),
            timer: Box::pin(tokio::time::sleep_until(Instant::now().into())),
        }
    }

    /// Works until some call or report has ended. If it is cancelled, nothing is lost.
    pub async fn step(&mut self) {
        poll_fn(|context| self.poll_step(context)).await;
    }

    /// Decodes and routes a record of an assigned partition, and gives its deliveries to the scheduler.
    ///
    /// `position` is asked for only if the record holds something for this sink.
    pub fn admit(
        &mut self,
        assignment: AssignmentId,
        offset: i64,
        record: &Record,
        position: impl FnOnce() -> Position,
        router: &mut Router,
    ) {
        let status = &self.sink.status;
        status.records.fetch_add(1, Relaxed);
        let (mut decoded, is_activity) = router.decode(&self.engine.decoders, record);
        if let Some(reason) = decoded.skipped {
            status.skipped[reason as usize].fetch_add(1, Relaxed);
        }
        if decoded.events.is_empty() && decoded.unreadable.is_none() {
            return self.scheduler.advance(assignment, offset + 1);
        }

        let position = position();
        let info = RecordInfo {
            offset,
            bytes: memory_of(record, &decoded),
            time: position.timestamp,
        };
        if let Some(error) = decoded.unreadable.take() {
            let letter = DeadLetter::unreadable(
                record,
                decoded.unreadable_part.take(),
                position.clone(),
                error.0,
            );
            let pending = self.scheduler.reserve(assignment, info);
            self.reporter
                .report_unreadable(letter, is_activity, pending);
        }
        let tasks = Task::all_of(record, &position, decoded, is_activity, router);
        self.scheduler
            .admit(assignment, info, tasks.into_iter().map(Task::into_job));
    }

    /// Works until the scheduler satisfies `is_done` or the deadline comes, and says whether it did.
    pub async fn work_until(
        &mut self,
        deadline: Instant,
        is_done: impl Fn(&Scheduler<Task>) -> bool,
    ) -> bool {
        let work = async {
            while !is_done(&self.scheduler) {
                self.step().await;
            }
        };
        tokio::time::timeout_at(deadline.into(), work).await.is_ok()
    }

    /// Starts the calls that are due, and says when more may be. With no free slot, the end of a call wakes it instead.
    fn start_calls(&mut self, context: &mut Context, now: Instant) -> Option<Instant> {
        // The slot comes first, so that a call which the scheduler counts as under way really is.
        while self.calls.len() < self.sink.concurrency
            && let Poll::Ready(Some(slot)) = self.slots.poll_acquire(context)
        {
            let Some(mut call) = self.scheduler.next_call(now) else {
                return self.scheduler.wake_at(now);
            };
            for task in call.retried_payloads() {
                task.planned.delivery.is_retry = true;
            }
            let sink = self.sink.clone();
            self.calls.push(Box::pin(async move {
                let outcomes = task::attempt(&sink, call.payloads().collect()).await;
                drop(slot);
                (call, outcomes)
            }));
        }
        None
    }

    fn poll_step(&mut self, context: &mut Context) -> Poll<()> {
        loop {
            let next_call_at = self.start_calls(context, Instant::now());
            let mut progressed = false;
            while let Poll::Ready(Some((call, outcomes))) = self.calls.poll_next_unpin(context) {
                self.settle(call, outcomes);
                progressed = true;
            }
            while let Poll::Ready(Some(reports)) = self.reporter.poll_written(context) {
                reports
                    .into_iter()
                    .for_each(|pending| self.scheduler.release(pending));
                progressed = true;
            }
            if progressed {
                return Poll::Ready(());
            }
            let Some(wake_at) = next_call_at
                .into_iter()
                .chain(self.reporter.wake_at())
                .min()
            else {
                return Poll::Pending;
            };
            self.timer.as_mut().reset(wake_at.into());
            std::task::ready!(self.timer.poll_unpin(context));
        }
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

    fn settle(&mut self, call: Call<Task>, mut outcomes: Vec<Attempted<Task>>) {
        if outcomes.len() > 1 {
            self.hide_echoes_of_batch(&call, &mut outcomes);
        }
        for (task, outcome) in call.payloads().zip(&outcomes) {
            match outcome {
                Attempted::Verdict(verdict) => {
                    task.planned.route.counts.count(verdict);
                    self.alarm
                        .observe(&self.engine.journal, &self.sink, task.delivery(), verdict);
                }
                Attempted::Replaced(parts) => self.reporter.report_split(task, parts),
            }
        }
        let now = Instant::now();
        for concluded in self.scheduler.settle(call, outcomes, now) {
            let actor = self.replay.as_mut().map(|log| {
                log.endings.push(Ended {
                    offset: concluded.pending.offset,
                    id: concluded.payload.delivery().id,
                    is_delivered: concluded.verdict.is_ok(),
                });
                &*log.actor
            });
            if let Some(pending) = self.reporter.report(concluded, actor, now) {
                self.scheduler.release(pending);
            }
        }
    }
}

/// The bytes that a record takes while it is in the window.
fn memory_of(record: &Record, decoded: &Decoded) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = record
        .headers
        .iter()
        .map(|(name, value)| name.len() + length(*value))
        .sum();
    let events: usize = decoded.events.iter().map(Event::size).sum();
    length(record.value).max(events) + length(record.key) + headers
}
