//! What is written down about a delivery that has ended.

use chrono::Utc;
use eventfan_core::activity::Activity;
use eventfan_core::{Delivery, Event};
use serde::Serialize;

use crate::dead::EventName;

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
            event: EventName::of(delivery.scope.about()),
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
