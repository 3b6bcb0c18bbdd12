//! Logs a sink's failures, and announces a run of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_core::{Delivery, Throttle, Verdict};
use serde_json::json;

use crate::client::SinkClient;
use crate::journal::Journal;

/// This many failed attempts with no success between them are a run.
const RUN: u32 = 5;
/// A sink that flaps is announced no more often than this.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Alarm {
    /// Why the sink is failing, if it is, without what the history masks.
    pub cause: Option<String>,
    failures: u32,
    announced: bool,
    last_announcement: Option<Instant>,
    log: Throttle,
}

impl Alarm {
    pub fn observe(
        &mut self,
        journal: &Arc<Journal>,
        sink: &SinkClient,
        delivery: &Delivery,
        verdict: &Verdict,
    ) {
        let Err(failure) = verdict else {
            self.failures = 0;
            self.cause = None;
            if std::mem::take(&mut self.announced) {
                tracing::info!(sink = sink.name, "the sink has recovered");
                journal.announce("sink.recovered", json!({ "sink": sink.name }));
            }
            return;
        };
        self.failures = self.failures.saturating_add(1);
        let cause = journal.masks.hide(&failure.cause, delivery.event());
        sink.status.set_error(&cause);
        if let Some(suppressed) = self.log.allow() {
            let event = delivery.event();
            let verdict = format!("{:?}", failure.kind).to_lowercase();
            tracing::warn!(sink = sink.name, event = event.id(), source = event.source(), delivery = %delivery.id, verdict, suppressed, cause, "a delivery failed");
        }
        if self.failures < RUN {
            return;
        }
        let is_due = !self.announced
            && self
                .last_announcement
                .is_none_or(|last| last.elapsed() >= QUIET_PERIOD);
        if is_due || self.cause.is_none() {
            self.cause = Some(cause.clone());
        }
        if is_due {
            self.announced = true;
            self.last_announcement = Some(Instant::now());
            tracing::error!(sink = sink.name, cause, "the sink is failing");
            journal.announce("sink.failing", json!({ "sink": sink.name, "cause": cause }));
        }
    }
}
