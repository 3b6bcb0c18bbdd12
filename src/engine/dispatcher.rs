//! Carries out what the scheduler decides: calls the sink, and reports the endings.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use eventfan_core::{DeliveryId, Worker};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Sleep;

use super::alarm::Alarm;
use super::reporter::Reporter;
use super::scheduler::{Call, Limits, Outcome, Scheduler};
use super::task;
use super::task::Task;
use crate::app::App;
use crate::sink_handle::SinkHandle;

/// The window of one sink on one worker, over all its partitions.
const WINDOW_JOBS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;

type Answered = (Call<Task>, Vec<Outcome<Task>>);

pub struct Dispatcher {
    pub scheduler: Scheduler<Task>,
    pub reporter: Reporter,
    pub alarm: Alarm,
    /// Set for a replay.
    pub replay: Option<ReplayLog>,
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    calls: FuturesUnordered<BoxFuture<'static, Answered>>,
    timer: Pin<Box<Sleep>>,
}

pub struct ReplayLog {
    /// Who asked for it.
    pub actor: Arc<str>,
    /// Deliveries that have ended, with their offsets and whether they were delivered. The replay takes them out.
    pub endings: Vec<(i64, DeliveryId, bool)>,
}

impl Dispatcher {
    pub fn limits_of(sink: &SinkHandle) -> Limits {
        Limits {
            concurrency: sink.concurrency,
            batch: sink.traits.batch.max(1),
            linger: sink.traits.linger,
            interval: sink.settings.rate.map(|rate| rate.0),
            retry_for: sink.settings.retry_for.0,
            jobs: WINDOW_JOBS,
            bytes: WINDOW_BYTES,
        }
    }

    pub fn new(app: Arc<App>, sink: Arc<SinkHandle>, limits: Limits) -> Self {
        Self {
            scheduler: Scheduler::new(limits, fastrand::u64(..), Instant::now()),
            reporter: Reporter::new(app.clone(), sink.clone()),
            alarm: Alarm::default(),
            replay: None,
            app,
            sink,
            calls: FuturesUnordered::new(),
            timer: Box::pin(tokio::time::sleep_until(Instant::now().into())),
        }
    }

    /// Works until some call or report has ended. If it is cancelled, nothing is lost.
    pub async fn step(&mut self) {
        poll_fn(|context| self.poll_step(context)).await;
    }

    /// Keeps working until `other` is done.
    pub async fn meanwhile<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = std::pin::pin!(other);
        loop {
            tokio::select! {
                biased;
                output = &mut other => return output,
                () = self.step() => {}
            }
        }
    }

    /// Works until the scheduler satisfies `is_done` or the deadline comes, and says whether it did.
    pub async fn work_until(&mut self, deadline: Instant, is_done: impl Fn(&Scheduler<Task>) -> bool) -> bool {
        let work = async {
            while !is_done(&self.scheduler) {
                self.step().await;
            }
        };
        tokio::time::timeout_at(deadline.into(), work).await.is_ok()
    }

    fn poll_step(&mut self, context: &mut Context) -> Poll<()> {
        loop {
            let now = Instant::now();
            while let Some(mut call) = self.scheduler.next_call(now) {
                call.retried_payloads().for_each(|task| task.planned.delivery.is_retry = true);
                let sink = self.sink.clone();
                self.calls.push(Box::pin(async move {
                    let outcomes = task::attempt(&sink, call.payloads().collect()).await;
                    (call, outcomes)
                }));
            }
            let mut progressed = false;
            while let Poll::Ready(Some((call, outcomes))) = self.calls.poll_next_unpin(context) {
                self.settle(call, outcomes);
                progressed = true;
            }
            while let Poll::Ready(Some(holds)) = self.reporter.poll_safe(context) {
                holds.into_iter().for_each(|hold| self.scheduler.release(hold));
                progressed = true;
            }
            if progressed {
                return Poll::Ready(());
            }
            let Some(wake_at) = self.scheduler.wake_at(now).into_iter().chain(self.reporter.wake_at()).min() else {
                return Poll::Pending;
            };
            self.timer.as_mut().reset(wake_at.into());
            std::task::ready!(self.timer.poll_unpin(context));
        }
    }

    /// One answer to a batch may echo any of its events, and afterwards each cause is known with its own event alone.
    fn hide_echoes_of_batch(&self, call: &Call<Task>, outcomes: &mut [Outcome<Task>]) {
        let hidden = LazyCell::new(|| self.app.masks().hidden_in(call.payloads().map(|task| task.delivery().event())));
        let mut hidden_causes = HashMap::new();
        for outcome in outcomes {
            if let Outcome::Verdict(Err(failure)) = outcome {
                let known = hidden_causes.entry(failure.cause.clone());
                failure.cause = known.or_insert_with_key(|cause| hidden.hide_in(cause)).clone();
            }
        }
    }

    fn settle(&mut self, call: Call<Task>, mut outcomes: Vec<Outcome<Task>>) {
        if outcomes.len() > 1 {
            self.hide_echoes_of_batch(&call, &mut outcomes);
        }
        for (task, outcome) in call.payloads().zip(&outcomes) {
            match outcome {
                Outcome::Verdict(verdict) => {
                    task.planned.route.counts.count(verdict);
                    self.alarm.observe(&self.app, &self.sink, task.delivery(), verdict);
                }
                Outcome::Replaced(parts) => self.reporter.report_split(task, parts),
            }
        }
        let now = Instant::now();
        for concluded in self.scheduler.settle(call, outcomes, now) {
            let actor = self.replay.as_mut().map(|log| {
                log.endings.push((concluded.hold.offset, concluded.payload.delivery().id, concluded.verdict.is_ok()));
                &*log.actor
            });
            if let Some(hold) = self.reporter.report(concluded, actor, now) {
                self.scheduler.release(hold);
            }
        }
    }
}
