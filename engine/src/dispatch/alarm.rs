//! Logs a sink's failures, announces a run of them, and says whether the sink is in trouble now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_core::{Delivery, Throttle, Verdict};
use serde_json::json;

use crate::client::SinkClient;
use crate::journal::Journal;

/// This many failed attempts with no success between them are a run.
const RUN: u32 = 5;
/// A quiet sink makes few attempts. It is in trouble once a delivery has waited this long with nothing but failures.
const QUIET_RUN: Duration = Duration::from_secs(5);
/// With nothing left to deliver, a run of failures is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(60);
/// A sink that flaps is announced no more often than this.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Alarm {
    /// The failures since the last success.
    run: Option<Run>,
    calls_under_way: usize,
    /// Since when calls have been under way with none of them ending.
    unanswered_since: Option<Instant>,
    announced: bool,
    last_announcement: Option<Instant>,
    log: Throttle,
}

struct Run {
    failures: u32,
    began: Instant,
    latest: Instant,
    /// The latest failure's, without what the history masks.
    cause: String,
}

impl Alarm {
    pub fn call_began(&mut self) {
        self.calls_under_way += 1;
        self.unanswered_since.get_or_insert_with(Instant::now);
    }

    pub fn call_ended(&mut self, now: Instant) {
        self.calls_under_way -= 1;
        self.unanswered_since = (self.calls_under_way > 0).then_some(now);
    }

    /// A call that waits for a lookup is not waiting for the receiver.
    pub fn note_lookup_waits(&mut self, waits: usize, now: Instant) {
        if waits >= self.calls_under_way {
            self.unanswered_since = (self.calls_under_way > 0).then_some(now);
        }
    }

    /// Why the sink is failing, if it is. It `has_work` while any of its deliveries is unfinished or parked.
    pub fn trouble(&self, has_work: bool, timeout: Duration, now: Instant) -> Option<String> {
        if let Some(run) = &self.run {
            let is_long = run.failures >= RUN || (has_work && now - run.began >= QUIET_RUN);
            if is_long && (has_work || now - run.latest < MEMORY) {
                return Some(run.cause.clone());
            }
        }
        // The first time-out may be a long way off.
        let waited = now - self.unanswered_since?;
        let is_hanging = has_work && waited >= QUIET_RUN.max(timeout / 3);
        is_hanging.then(|| format!("no call has ended for {} s", waited.as_secs()))
    }

    pub fn observe(
        &mut self,
        journal: &Arc<Journal>,
        sink: &SinkClient,
        delivery: &Delivery,
        verdict: &Verdict,
    ) {
        let Err(failure) = verdict else {
            self.run = None;
            if std::mem::take(&mut self.announced) {
                tracing::info!(sink = sink.name, "the sink has recovered");
                journal.announce("sink.recovered", json!({ "sink": sink.name }));
            }
            return;
        };
        let cause = journal.masks.hide(&failure.cause, delivery.event());
        sink.status.set_error(&cause);
        if let Some(suppressed) = self.log.allow() {
            let event = delivery.event();
            let verdict = format!("{:?}", failure.kind).to_lowercase();
            tracing::warn!(sink = sink.name, event = event.id(), source = event.source(), delivery = %delivery.id, verdict, suppressed, cause, "a delivery failed");
        }

        let now = Instant::now();
        let earlier = self.run.take();
        let run = self.run.insert(Run {
            failures: earlier
                .as_ref()
                .map_or(1, |run| run.failures.saturating_add(1)),
            began: earlier.map_or(now, |run| run.began),
            latest: now,
            cause,
        });
        let has_rested = self
            .last_announcement
            .is_none_or(|last| now - last >= QUIET_PERIOD);
        if run.failures >= RUN && !self.announced && has_rested {
            self.announced = true;
            self.last_announcement = Some(now);
            let cause = &run.cause;
            tracing::error!(sink = sink.name, cause, "the sink is failing");
            journal.announce("sink.failing", json!({ "sink": sink.name, "cause": cause }));
        }
    }
}
