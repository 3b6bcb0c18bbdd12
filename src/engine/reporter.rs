//! Writes down how deliveries ended: their receipts, and their dead letters if they were refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eventfan_core::{Delivery, Event, Verdict};
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::receipt::Receipt;
use super::scheduler::{Concluded, Hold, Job};
use super::task::Task;
use crate::app::App;
use crate::dead::DeadLetter;
use crate::inputs::Ending;
use crate::sink_handle::SinkHandle;

/// Receipts are many, and cost the broker and us far less together. This many need not wait for more.
const BATCH: usize = 256;
/// How long a receipt waits for its batch to fill.
const LINGER: Duration = Duration::from_millis(50);

/// Keeps each hold until what it waits for is safe in Kafka.
pub struct Reporter {
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    /// Receipts of successful deliveries, each with its hops.
    gathered: Vec<(Event, u32, Hold)>,
    due: Option<Instant>,
    writing: FuturesUnordered<BoxFuture<'static, Vec<Hold>>>,
}

impl Reporter {
    pub fn new(app: Arc<App>, sink: Arc<SinkHandle>) -> Self {
        Self { app, sink, gathered: Vec::new(), due: None, writing: FuturesUnordered::new() }
    }

    /// Keeps the hold until the work is done.
    pub fn hold_for(&mut self, hold: Hold, work: impl Future<Output = ()> + Send + 'static) {
        self.writing.push(work.map(|()| vec![hold]).boxed());
    }

    /// Returns the hold if there is nothing to write. `replayed_by` names who asked for a replay.
    pub fn report(&mut self, concluded: Concluded<Task>, replayed_by: Option<&str>, now: Instant) -> Option<Hold> {
        let (receipt, hops) = (self.receipt(&concluded, replayed_by), concluded.payload.delivery().hops);
        let Concluded { payload: task, verdict, attempts, hold } = concluded;
        if verdict.is_ok() && task.request.is_none() {
            let Some(receipt) = receipt else { return Some(hold) };
            self.gathered.push((receipt, hops, hold));
            // A case's activity stays in order, so its receipts cannot wait.
            let can_wait = task.delivery().scope.case.is_none() && self.gathered.len() < BATCH;
            self.due = if can_wait { self.due.or(Some(now + LINGER)) } else { Some(now) };
            return None;
        }
        let (app, sink) = (self.app.clone(), self.sink.clone());
        self.hold_for(hold, async move {
            let route = &task.planned.route;
            if let Err(failure) = &verdict {
                DeadLetter::refused(&sink.name, &task, &failure.cause, attempts).write(&app.kafka).await;
                route.counts.dead.fetch_add(1, Relaxed);
            }
            if let Some(request) = task.request {
                let ending = Ending::of(&verdict, request.waits || route.asks);
                app.requests.note(&app, request.id, task.delivery(), ending).await;
            }
            if let Some(receipt) = receipt {
                app.kafka.emit_surely(&receipt, hops).await;
            }
        });
        None
    }

    /// Tells an HTTP request which deliveries took this one's place.
    pub fn report_split(&self, task: &Task, parts: &[Job<Task>]) {
        let Some(request) = task.request else { return };
        let recipients = parts.iter().filter_map(|part| part.payload.delivery().recipient.clone());
        let (app, delivery, ending) = (self.app.clone(), task.delivery().clone(), Ending::Split(recipients.collect()));
        self.app.announcements.spawn(async move { app.requests.note(&app, request.id, &delivery, ending).await });
    }

    /// When [`poll_safe`](Self::poll_safe) must be called again. It sets no timer itself.
    pub fn wake_at(&self) -> Option<Instant> {
        self.due
    }

    /// Writes what is due, and gives holds that can be released.
    pub fn poll_safe(&mut self, context: &mut Context) -> Poll<Option<Vec<Hold>>> {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.write_gathered();
        }
        self.writing.poll_next_unpin(context)
    }

    fn write_gathered(&mut self) {
        let (app, gathered) = (self.app.clone(), std::mem::take(&mut self.gathered));
        let queued: Vec<_> = gathered.iter().map(|(receipt, hops, _)| app.kafka.emit(receipt, *hops)).collect();
        self.writing.push(Box::pin(async move {
            let mut failed = Vec::new();
            for ((receipt, hops, _), queued) in gathered.iter().zip(queued) {
                failed.extend(queued.await.is_err().then_some((receipt, *hops)));
            }
            join_all(failed.into_iter().map(|(receipt, hops)| app.kafka.emit_surely(receipt, hops))).await;
            gathered.into_iter().map(|(_, _, hold)| hold).collect()
        }));
    }

    fn receipt(&self, concluded: &Concluded<Task>, replayed_by: Option<&str>) -> Option<Event> {
        let Concluded { payload: task, verdict, attempts, .. } = concluded;
        let (delivery, cause) = (task.delivery(), verdict.as_ref().err().map(|failure| failure.cause.as_str()));
        gets_receipt(&self.sink, delivery, verdict).then(|| {
            let receipt = Receipt {
                route: Some(&task.planned.route.name),
                attempts: *attempts,
                cause,
                replay: replayed_by.is_some(),
                actor: replayed_by,
                ..Receipt::new(if cause.is_some() { "dead" } else { "done" }, &self.sink.name, delivery)
            };
            self.app.concealed(receipt, delivery.event())
        })
    }
}

/// A delivery gets its receipt even if nobody waits for it any more.
impl Drop for Reporter {
    fn drop(&mut self) {
        self.write_gathered();
    }
}

/// Nothing may loop, so there is no receipt for a receipt, nor for a record keeper's routine work.
fn gets_receipt(sink: &SinkHandle, delivery: &Delivery, verdict: &Verdict) -> bool {
    let is_receipt = delivery.is_activity && delivery.event().ty().starts_with("eventfan.delivery.");
    !is_receipt && (verdict.is_err() || !sink.traits.record_keeper)
}
