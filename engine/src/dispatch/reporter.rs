//! Writes down how deliveries ended: their receipts, and their dead letters if they were refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eventfan_core::{Event, Throttle};
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::task::Task;
use crate::client::SinkClient;
use crate::dead::{DeadLetter, Omitted, Original};
use crate::engine::Engine;
use crate::journal::Receipt;
use crate::requests::{Ending, RequestTag};
use crate::scheduler::{Concluded, Job, PendingReport};

/// Receipts are many, and cost the broker and us far less together. This many need not wait for more.
const BATCH: usize = 256;
/// How long a receipt waits for its batch to fill.
const LINGER: Duration = Duration::from_millis(50);
/// The most that the records of abandoned deliveries take, while their letters are being written.
const ABANDONED_BYTES: usize = 16 << 20;

static UNREADABLE: Throttle = Throttle::new();

/// Reports that are safe, each with its sink.
pub type Written = Vec<(usize, PendingReport)>;

/// Gives back each pending report once Kafka has all of it.
pub struct Reporter {
    engine: Arc<Engine>,
    /// Receipts that have nothing else to go with them, each with its hops.
    gathered: Vec<(Event, u32)>,
    gathered_reports: Written,
    due: Option<Instant>,
    /// Each gives the bytes that it frees of `abandoned_bytes`.
    writing: FuturesUnordered<BoxFuture<'static, (Written, usize)>>,
    abandoned_bytes: usize,
}

impl Reporter {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            gathered: Vec::new(),
            gathered_reports: Vec::new(),
            due: None,
            writing: FuturesUnordered::new(),
            abandoned_bytes: 0,
        }
    }

    /// Writes the dead letter of a record that cannot be read, and maybe a notice for the history.
    pub fn report_unreadable(&mut self, letter: DeadLetter, wants_notice: bool, pending: Written) {
        if let Some(suppressed) = UNREADABLE.allow() {
            let position = &letter.position;
            tracing::warn!(%position, suppressed, cause = letter.cause, "a record is unreadable");
        }
        let journal = self.engine.journal.clone();
        let notice = wants_notice.then(|| letter.notice(&journal.name));
        self.keep_pending_during(pending, async move {
            journal.write_dead_letter(letter).await;
            if let Some(notice) = notice {
                journal.emit_with_retries(&notice, 0).await;
            }
        });
    }

    /// Gives the report back at once if there is nothing to write. `replayed_by` names who asked for a replay.
    pub fn report(
        &mut self,
        sink: &Arc<SinkClient>,
        concluded: Concluded<Task>,
        replayed_by: Option<&str>,
        now: Instant,
    ) -> Option<PendingReport> {
        let receipt = self.receipt(sink, &concluded, replayed_by);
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
            self.gather(&task, receipt, pending, now);
            return None;
        }
        let engine = self.engine.clone();
        let sink = sink.clone();
        self.keep_pending_during(vec![(task.planned.sink, pending)], async move {
            let route = &task.planned.route;
            if let Err(failure) = &verdict {
                let letter = task.dead_letter(&sink.name, &failure.cause, attempts);
                engine.journal.write_refusal(letter, &task.record()).await;
                route.counts.dead.fetch_add(1, Relaxed);
            }
            if let Some(request) = task.request {
                let ending = Ending::of(&verdict, request.waits || route.awaits_reply);
                engine
                    .requests
                    .note(request.id, task.delivery().id, task.position(), ending)
                    .await;
            }
            if let Some(receipt) = receipt {
                engine
                    .journal
                    .emit_with_retries(&receipt, task.delivery().hops)
                    .await;
            }
        });
        None
    }

    /// Writes down that a delivery was not made, since its event had been there before.
    pub fn report_suppressed(
        &mut self,
        sink: &SinkClient,
        task: &Task,
        pending: PendingReport,
        now: Instant,
    ) {
        let delivery = task.delivery();
        if let Some(request) = task.request {
            self.note_in_background(request, task, Ending::Suppressed);
        }
        let receipt = Receipt {
            route: Some(&task.planned.route.name),
            attempts: 0,
            ..Receipt::new("suppressed", &sink.name, delivery)
        };
        self.gather(
            task,
            self.engine.journal.masked(receipt, delivery.event()),
            pending,
            now,
        );
    }

    /// Writes the dead letter of a parked delivery that gets no further attempt.
    pub fn report_abandoned(
        &mut self,
        letter: DeadLetter<Omitted>,
        original: Original,
        actor: Option<&str>,
        pending: (usize, PendingReport),
    ) {
        let bytes = original.size();
        self.abandoned_bytes += bytes;
        let engine = self.engine.clone();
        let actor = actor.map(str::to_owned);
        self.writing.push(Box::pin(async move {
            engine.abandon(letter, &original, actor.as_deref()).await;
            (vec![pending], bytes)
        }));
    }

    /// Whether another delivery can be abandoned now.
    pub fn has_room(&self) -> bool {
        self.abandoned_bytes < ABANDONED_BYTES
    }

    /// Tells a request which deliveries took this one's place, and the timeline if a parked one came to none.
    pub fn report_split(&self, sink: &SinkClient, task: &Task, parts: &[Job<Task>]) {
        let delivery = task.delivery();
        if parts.is_empty() && task.parked_since.is_some() && Receipt::is_due_for(delivery) {
            let journal = self.engine.journal.clone();
            let receipt = Receipt {
                route: Some(&task.planned.route.name),
                attempts: 0,
                ..Receipt::new("skipped", &sink.name, delivery)
            };
            let receipt = journal.masked(receipt, delivery.event());
            let hops = delivery.hops;
            let write = async move { journal.emit_with_retries(&receipt, hops).await };
            self.engine.journal.background.spawn(write);
        }
        let Some(request) = task.request else { return };
        let recipients = parts
            .iter()
            .filter_map(|part| part.payload.delivery().recipient.clone());
        self.note_in_background(request, task, Ending::Split(recipients.collect()));
    }

    /// When [`poll_written`](Self::poll_written) must be called again. It sets no timer itself.
    pub fn wake_at(&self) -> Option<Instant> {
        self.due
    }

    /// Writes what is due, and gives back the reports that are safe.
    pub fn poll_written(&mut self, context: &mut Context) -> Poll<Option<Written>> {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.write_gathered();
        }
        let ended = std::task::ready!(self.writing.poll_next_unpin(context));
        Poll::Ready(ended.map(|(written, bytes)| {
            self.abandoned_bytes -= bytes;
            written
        }))
    }

    fn note_in_background(&self, request: RequestTag, task: &Task, ending: Ending) {
        let engine = self.engine.clone();
        let id = task.delivery().id;
        let position = task.position().clone();
        let note = async move {
            engine
                .requests
                .note(request.id, id, &position, ending)
                .await
        };
        self.engine.journal.background.spawn(note);
    }

    /// The reports stay pending until the work is done.
    fn keep_pending_during(
        &mut self,
        pending: Written,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        self.writing.push(work.map(|()| (pending, 0)).boxed());
    }

    fn gather(&mut self, task: &Task, receipt: Event, pending: PendingReport, now: Instant) {
        self.gathered.push((receipt, task.delivery().hops));
        self.gathered_reports.push((task.planned.sink, pending));
        // A case's activity stays in order, so its receipts cannot wait.
        let can_wait = task.delivery().scope.case.is_none() && self.gathered.len() < BATCH;
        if can_wait {
            self.due.get_or_insert(now + LINGER);
        } else {
            self.due = Some(now);
        }
    }

    fn write_gathered(&mut self) {
        let journal = self.engine.journal.clone();
        let gathered = std::mem::take(&mut self.gathered);
        let pending = std::mem::take(&mut self.gathered_reports);
        let queued: Vec<_> = gathered
            .iter()
            .map(|(receipt, hops)| journal.queue(receipt, *hops))
            .collect();
        self.keep_pending_during(pending, async move {
            let mut failed = Vec::new();
            for ((receipt, hops), queued) in gathered.iter().zip(queued) {
                if queued.await.is_err() {
                    failed.push(journal.emit_with_retries(receipt, *hops));
                }
            }
            join_all(failed).await;
        });
    }

    fn receipt(
        &self,
        sink: &SinkClient,
        concluded: &Concluded<Task>,
        replayed_by: Option<&str>,
    ) -> Option<Event> {
        let Concluded {
            payload: task,
            verdict,
            attempts,
            ..
        } = concluded;
        let delivery = task.delivery();
        let cause = verdict.as_ref().err().map(|failure| failure.cause.as_str());
        // Where the timeline says that a delivery was parked, it must also say how that ended.
        let is_wanted =
            verdict.is_err() || sink.traits.writes_receipts || task.parked_since.is_some();
        (is_wanted && Receipt::is_due_for(delivery)).then(|| {
            let receipt = Receipt {
                route: Some(&task.planned.route.name),
                attempts: *attempts,
                cause,
                replay: replayed_by.is_some(),
                actor: replayed_by,
                ..Receipt::new(
                    if cause.is_some() { "dead" } else { "done" },
                    &sink.name,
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
