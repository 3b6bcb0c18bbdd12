//! Writes down how deliveries ended: their receipts, and their dead letters if they were refused.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eventfan_core::{Delivery, Event, Verdict};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::receipt::Receipt;
use super::scheduler::{Concluded, Hold, Job};
use super::task::Task;
use crate::App;
use crate::dead::DeadLetter;
use crate::inputs::Ending;
use crate::kafka::Queued;
use crate::sink_handle::SinkHandle;

/// A receipt that takes longer, as when its partition has no leader, must not hold up those behind it.
const OVERDUE: Duration = Duration::from_secs(1);

/// Takes holds, and gives each back when what it waits for is safe in Kafka.
pub struct Reporter {
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    /// Only the first is watched, which costs less than a future for each.
    receipts: VecDeque<Unconfirmed>,
    others: FuturesUnordered<BoxFuture<'static, Hold>>,
}

struct Unconfirmed {
    queued: Queued,
    since: Instant,
    receipt: Event,
    hops: u32,
    hold: Hold,
}

impl Reporter {
    pub fn new(app: Arc<App>, sink: Arc<SinkHandle>) -> Self {
        Self { app, sink, receipts: VecDeque::new(), others: FuturesUnordered::new() }
    }

    /// Gives the hold back when the work is done.
    pub fn hold_for(&mut self, hold: Hold, work: impl Future<Output = ()> + Send + 'static) {
        self.others.push(work.map(|()| hold).boxed());
    }

    /// Gives the hold back at once if there is nothing to write. `replayed_by` names who asked for a replay.
    pub fn report(&mut self, concluded: Concluded<Task>, replayed_by: Option<&str>, now: Instant) -> Option<Hold> {
        let (receipt, hops) = (self.receipt(&concluded, replayed_by), concluded.payload.delivery().hops);
        let Concluded { payload: task, verdict, attempts, hold } = concluded;
        if verdict.is_ok() && task.request.is_none() {
            let Some(receipt) = receipt else { return Some(hold) };
            let queued = match task.delivery().scope.case {
                Some(_) => self.app.kafka.emit(&receipt, hops),
                None => self.app.kafka.emit_patiently(&receipt, hops),
            };
            self.receipts.push_back(Unconfirmed { queued, since: now, receipt, hops, hold });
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

    /// The next hold that can be released. After `None`, the context is woken when there may be one.
    pub fn next_safe(&mut self, context: &mut Context, now: Instant) -> Option<Hold> {
        while let Some(first) = self.receipts.front_mut() {
            let outcome = first.queued.poll_unpin(context);
            if outcome.is_pending() && now - first.since < OVERDUE {
                break;
            }
            let Unconfirmed { queued, receipt, hops, hold, .. } = self.receipts.pop_front()?;
            if let Poll::Ready(Ok(())) = outcome {
                return Some(hold);
            }
            let app = self.app.clone();
            self.hold_for(hold, async move {
                if outcome.is_ready() || queued.await.is_err() {
                    app.kafka.emit_surely(&receipt, hops).await;
                }
            });
        }
        match self.others.poll_next_unpin(context) {
            Poll::Ready(hold) => hold,
            Poll::Pending => None,
        }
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

/// Nothing may loop, so there is no receipt for a receipt, nor for a record keeper's routine work.
fn gets_receipt(sink: &SinkHandle, delivery: &Delivery, verdict: &Verdict) -> bool {
    let is_receipt = delivery.is_activity && delivery.event().ty().starts_with("eventfan.delivery.");
    !is_receipt && (verdict.is_err() || !sink.traits.record_keeper)
}
