//! Writes down how a delivery ended: its receipt, and its dead letter if it was refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use chrono::Utc;
use eventfan_core::activity::Activity;
use eventfan_core::{Delivery, Event, Verdict};
use serde::Serialize;

use super::scheduler::Job;
use super::task::Task;
use crate::App;
use crate::dead::{DeadLetter, EventName};
use crate::inputs::Ending;
use crate::sink_handle::SinkHandle;

/// The data of an `eventfan.delivery.<outcome>` event.
#[derive(Serialize)]
pub struct Receipt<'a> {
    #[serde(skip)]
    pub outcome: &'a str,
    #[serde(skip)]
    pub case: Option<&'a str>,
    pub delivery: String,
    pub sink: &'a str,
    pub event: EventName<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<&'a str>,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replay: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<&'a str>,
}

impl<'a> Receipt<'a> {
    pub fn new(outcome: &'a str, sink: &'a str, delivery: &'a Delivery) -> Self {
        Self {
            outcome,
            case: delivery.scope.case.as_deref(),
            delivery: delivery.id.to_string(),
            sink,
            event: EventName::of(delivery.event()),
            route: None,
            recipient: delivery.recipient.as_deref(),
            attempts: 1,
            cause: None,
            replay: false,
            actor: None,
        }
    }

    /// A delivery that is repeated gets a second receipt, with an id of its own.
    pub fn into_event(self, name: &str) -> Event {
        let time = Utc::now();
        let id = [&self.delivery, "-", itoa::Buffer::new().format(time.timestamp_micros())].concat();
        Activity { kind: &["delivery.", self.outcome].concat(), id, time, case: self.case, data: self }.into_event(name)
    }
}

/// Whether there is anything to write.
pub fn is_needed(sink: &SinkHandle, task: &Task, verdict: &Verdict) -> bool {
    verdict.is_err() || task.request.is_some() || gets_receipt(sink, task.delivery(), verdict)
}

/// Returns when all is safe in Kafka. `replayed_by` names who asked for a replay.
pub async fn report(
    app: &App,
    sink: &SinkHandle,
    task: Task,
    verdict: &Verdict,
    attempts: u32,
    replayed_by: Option<&str>,
) {
    let (delivery, route) = (task.delivery(), &task.planned.route);
    let cause = verdict.as_ref().err().map(|failure| failure.cause.as_str());
    if let Some(cause) = cause {
        Box::pin(DeadLetter::refused(&sink.name, &task, cause, attempts).write(&app.kafka)).await;
        route.counts.dead.fetch_add(1, Relaxed);
    }
    if let Some(request) = task.request {
        let ending = Ending::of(verdict, request.waits || route.asks);
        Box::pin(app.requests.note(app, request.id, delivery, ending)).await;
    }
    if gets_receipt(sink, delivery, verdict) {
        let receipt = Receipt::new(if cause.is_some() { "dead" } else { "done" }, &sink.name, delivery);
        let receipt = Receipt {
            route: Some(&route.name),
            attempts,
            cause,
            replay: replayed_by.is_some(),
            actor: replayed_by,
            ..receipt
        };
        let (receipt, hops) = (app.concealed(receipt, delivery.event()), delivery.hops);
        // A refusal holds up its key until its receipt is safe, and a case's activity stays in order.
        let can_wait = cause.is_none() && delivery.scope.case.is_none();
        // The event's memory serves the next one while the receipt waits.
        drop(task);
        match can_wait {
            true => app.kafka.emit_patiently(&receipt, hops).await,
            false => app.kafka.emit_surely(&receipt, hops).await,
        }
    }
}

/// Tells an HTTP request which deliveries took this one's place.
pub fn report_split(app: &Arc<App>, task: &Task, parts: &[Job<Task>]) {
    let Some(request) = task.request else { return };
    let ending = Ending::Split(parts.iter().filter_map(|part| part.payload.delivery().recipient.clone()).collect());
    let (owned, delivery) = (app.clone(), task.delivery().clone());
    app.announcements.spawn(async move { owned.requests.note(&owned, request.id, &delivery, ending).await });
}

/// Nothing may loop, so there is no receipt for a receipt, nor for a record keeper's routine work.
fn gets_receipt(sink: &SinkHandle, delivery: &Delivery, verdict: &Verdict) -> bool {
    let is_receipt = delivery.is_activity && delivery.event().ty().starts_with("eventfan.delivery.");
    !is_receipt && (verdict.is_err() || !sink.traits.record_keeper)
}
