//! Writes down how deliveries ended: their receipts, and their dead letters if they were refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eventfan_core::{Delivery, Event, Throttle, Verdict};
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::task::Task;
use crate::client::SinkClient;
use crate::dead::DeadLetter;
use crate::engine::Engine;
use crate::journal::Receipt;
use crate::requests::Ending;
use crate::scheduler::{Concluded, Job, PendingReport};

/// Receipts are many, and cost the broker and us far less together. This many need not wait for more.
const BATCH: usize = 256;
/// How long a receipt waits for its batch to fill.
const LINGER: Duration = Duration::from_millis(50);

static UNREADABLE: Throttle = Throttle::new();

/// Gives back each pending report once Kafka has all of it.
pub struct Reporter {
    engine: Arc<Engine>,
    sink: Arc<SinkClient>,
    /// Receipts of successful deliveries, each with its hops.
    gathered: Vec<(Event, u32, PendingReport)>,
    due: Option<Instant>,
    writing: FuturesUnordered<BoxFuture<'static, Vec<PendingReport>>>,
}

impl Reporter {
    pub fn new(engine: Arc<Engine>, sink: Arc<SinkClient>) -> Self {
        Self {
            engine,
            sink,
            gathered: Vec::new(),
            due: None,
            writing: FuturesUnordered::new(),
        }
    }

    /// Writes the dead letter of a record that cannot be read.
    pub fn report_unreadable(
        &mut self,
        letter: DeadLetter,
        is_activity: bool,
        pending: PendingReport,
    ) {
        self.sink.status.unreadable.fetch_add(1, Relaxed);
        if let Some(suppressed) = UNREADABLE.allow() {
            let position = &letter.position;
            tracing::warn!(sink = self.sink.name, %position, suppressed, cause = letter.cause, "a record is unreadable");
        }
        // Every sink writes the letter, since none may commit without it. A notice from each would be a flood.
        let journal = self.engine.journal.clone();
        let notice =
            (self.sink.traits.takes_activity && !is_activity).then(|| letter.notice(&journal.name));
        self.keep_pending_during(pending, async move {
            journal.write_dead_letter(letter).await;
            if let Some(notice) = notice {
                journal.emit_with_retries(&notice, 0).await;
            }
        });
    }

    /// The report stays pending until the work is done.
    fn keep_pending_during(
        &mut self,
        pending: PendingReport,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        self.writing.push(work.map(|()| vec![pending]).boxed());
    }

    /// Gives the report back at once if there is nothing to write. `replayed_by` names who asked for a replay.
    pub fn report(
        &mut self,
        concluded: Concluded<Task>,
        replayed_by: Option<&str>,
        now: Instant,
    ) -> Option<PendingReport> {
        let receipt = self.receipt(&concluded, replayed_by);
        let hops = concluded.payload.delivery().hops;
        let Concluded {
            payload: task,
            verdict,
            attempts,
            pending,
        } = concluded;
        if verdict.is_ok() && task.request.is_none() {
            let Some(receipt) = receipt else {
                return Some(pending);
            };
            self.gathered.push((receipt, hops, pending));
            // A case's activity stays in order, so its receipts cannot wait.
            let can_wait = task.delivery().scope.case.is_none() && self.gathered.len() < BATCH;
            if can_wait {
                self.due.get_or_insert(now + LINGER);
            } else {
                self.due = Some(now);
            }
            return None;
        }
        let engine = self.engine.clone();
        let sink = self.sink.clone();
        self.keep_pending_during(pending, async move {
            let route = &task.planned.route;
            if let Err(failure) = &verdict {
                engine
                    .journal
                    .write_dead_letter(task.dead_letter(&sink.name, &failure.cause, attempts))
                    .await;
                route.counts.dead.fetch_add(1, Relaxed);
            }
            if let Some(request) = task.request {
                let ending = Ending::of(&verdict, request.waits || route.awaits_reply);
                engine
                    .requests
                    .note(request.id, task.delivery(), ending)
                    .await;
            }
            if let Some(receipt) = receipt {
                engine.journal.emit_with_retries(&receipt, hops).await;
            }
        });
        None
    }

    /// Tells a request which deliveries took this one's place.
    pub fn report_split(&self, task: &Task, parts: &[Job<Task>]) {
        let Some(request) = task.request else { return };
        let recipients = parts
            .iter()
            .filter_map(|part| part.payload.delivery().recipient.clone());
        let engine = self.engine.clone();
        let delivery = task.delivery().clone();
        let ending = Ending::Split(recipients.collect());
        self.engine
            .journal
            .background
            .spawn(async move { engine.requests.note(request.id, &delivery, ending).await });
    }

    /// When [`poll_written`](Self::poll_written) must be called again. It sets no timer itself.
    pub fn wake_at(&self) -> Option<Instant> {
        self.due
    }

    /// Writes what is due, and gives back the reports that are safe.
    pub fn poll_written(&mut self, context: &mut Context) -> Poll<Option<Vec<PendingReport>>> {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.write_gathered();
        }
        self.writing.poll_next_unpin(context)
    }

    fn write_gathered(&mut self) {
        let engine = self.engine.clone();
        let gathered = std::mem::take(&mut self.gathered);
        let queued: Vec<_> = gathered
            .iter()
            .map(|(receipt, hops, _)| engine.journal.queue(receipt, *hops))
            .collect();
        self.writing.push(Box::pin(async move {
            let mut failed = Vec::new();
            for ((receipt, hops, _), queued) in gathered.iter().zip(queued) {
                if queued.await.is_err() {
                    failed.push((receipt, *hops));
                }
            }
            join_all(
                failed
                    .into_iter()
                    .map(|(receipt, hops)| engine.journal.emit_with_retries(receipt, hops)),
            )
            .await;
            gathered
                .into_iter()
                .map(|(_, _, pending)| pending)
                .collect()
        }));
    }

    fn receipt(&self, concluded: &Concluded<Task>, replayed_by: Option<&str>) -> Option<Event> {
        let Concluded {
            payload: task,
            verdict,
            attempts,
            ..
        } = concluded;
        let delivery = task.delivery();
        let cause = verdict.as_ref().err().map(|failure| failure.cause.as_str());
        gets_receipt(&self.sink, delivery, verdict).then(|| {
            let receipt = Receipt {
                route: Some(&task.planned.route.name),
                attempts: *attempts,
                cause,
                replay: replayed_by.is_some(),
                actor: replayed_by,
                ..Receipt::new(
                    if cause.is_some() { "dead" } else { "done" },
                    &self.sink.name,
                    delivery,
                )
            };
            self.engine.journal.masked(receipt, delivery.event())
        })
    }
}

/// A delivery gets its receipt even if nobody waits for it any more.
impl Drop for Reporter {
    fn drop(&mut self) {
        self.write_gathered();
    }
}

/// Nothing may loop, so there is no receipt for a receipt.
fn gets_receipt(sink: &SinkClient, delivery: &Delivery, verdict: &Verdict) -> bool {
    let is_receipt =
        delivery.is_activity && delivery.event().ty().starts_with("eventfan.delivery.");
    !is_receipt && (verdict.is_err() || sink.traits.writes_receipts)
}
