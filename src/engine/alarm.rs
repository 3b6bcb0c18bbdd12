//! Logs a sink's failures, and announces a run of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use eventfan_core::activity::Activity;
use eventfan_core::{Delivery, Event, Verdict};
use serde_json::{Value, json};

use crate::App;
use crate::sink_handle::SinkHandle;
use crate::throttle::Throttle;

/// This many failed attempts with no success between them are a run.
const RUN: u32 = 5;
/// A sink that flaps is announced no more often than this.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Alarm {
    failures: u32,
    announced: bool,
    last_announcement: Option<Instant>,
    log: Throttle,
}

impl Alarm {
    pub fn is_failing(&self) -> bool {
        self.failures >= RUN
    }

    pub fn observe(&mut self, app: &Arc<App>, sink: &SinkHandle, delivery: &Delivery, verdict: &Verdict) {
        let Err(failure) = verdict else {
            self.failures = 0;
            if std::mem::take(&mut self.announced) {
                tracing::info!(sink = sink.name, "the sink has recovered");
                announce(app, "sink.recovered", json!({ "sink": sink.name }), None);
            }
            return;
        };
        self.failures = self.failures.saturating_add(1);
        sink.status.set_error(&failure.cause);
        if let Some(suppressed) = self.log.allow() {
            let (event, verdict) = (delivery.event(), format!("{:?}", failure.kind).to_lowercase());
            tracing::warn!(sink = sink.name, event = event.id(), source = event.source(), delivery = %delivery.id, verdict, suppressed, cause = failure.cause, "a delivery failed");
        }
        if self.is_failing()
            && !self.announced
            && self.last_announcement.is_none_or(|last| last.elapsed() >= QUIET_PERIOD)
        {
            (self.announced, self.last_announcement) = (true, Some(Instant::now()));
            tracing::error!(sink = sink.name, cause = failure.cause, "the sink is failing");
            announce(app, "sink.failing", json!({ "sink": sink.name, "cause": failure.cause }), Some(delivery.event()));
        }
    }
}

/// Emits `eventfan.<kind>` in the background. `about` is an event whose values the data may echo.
pub fn announce(app: &Arc<App>, kind: &str, data: Value, about: Option<&Event>) {
    let activity = Activity { kind, id: format!("{:032x}", fastrand::u128(..)), time: Utc::now(), case: None, data };
    let (app, event) = (
        app.clone(),
        about.into_iter().fold(activity.into_event(&app.config.name), |event, about| app.conceal(event, about)),
    );
    app.clone().announcements.spawn(async move { app.kafka.emit_surely(&event).await });
}
