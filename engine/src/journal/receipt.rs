//! What is written down about a delivery that has ended.

use chrono::{DateTime, SecondsFormat, Utc};
use eventfan_core::{Delivery, Event, activity};
use eventfan_json as json;
use serde::Serialize;

use crate::dead::{DeadLetter, EventName};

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
    /// When a parked delivery is next tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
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
            until: None,
            replay: false,
            actor: None,
        }
    }

    /// For a delivery of which only the letter is at hand. An unreadable record has none.
    pub fn of_letter<R>(
        outcome: &'a str,
        letter: &'a DeadLetter<R>,
        actor: Option<&'a str>,
    ) -> Option<Self> {
        let refused = letter.delivery.as_ref()?;
        Some(Self {
            outcome,
            case: refused.case.as_deref(),
            delivery: letter.id.clone(),
            sink: &refused.sink,
            event: EventName {
                source: &refused.event.source,
                id: &refused.event.id,
                ty: &refused.event.ty,
            },
            route: Some(&refused.route),
            recipient: refused.recipient.as_deref(),
            attempts: refused.attempts,
            cause: Some(&letter.cause),
            until: None,
            replay: false,
            actor,
        })
    }

    /// There is no receipt for the delivery of a receipt, or a route for receipts would never end.
    pub fn is_due(is_activity: bool, ty: &str) -> bool {
        !(is_activity && ty.starts_with("eventfan.delivery."))
    }

    pub fn is_due_for(delivery: &Delivery) -> bool {
        Self::is_due(delivery.is_activity, delivery.event().ty())
    }

    /// A delivery that is repeated gets a second receipt, with an id of its own.
    pub fn into_event(self, name: &str) -> Event {
        let time = Utc::now();
        let id = [
            &self.delivery,
            "-",
            itoa::Buffer::new().format(time.timestamp_micros()),
        ]
        .concat();
        let ty = [activity::PREFIX, "delivery.", self.outcome].concat();
        let source = activity::source_of(name);
        let time = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);

        // All other activity is built by the CloudEvents SDK. That makes a tree, which is too dear for every delivery.
        let required = [
            ("specversion", "1.0"),
            ("id", &id),
            ("type", &ty),
            ("source", &source),
            ("time", &time),
        ];
        let case = self.case.map(|case| ("case", case));
        let attributes = required
            .into_iter()
            .chain(case)
            .chain([("datacontenttype", "application/json")]);
        let mut data = Vec::with_capacity(512);
        serde_json::to_writer(&mut data, &self).expect("a receipt is always JSON");
        let data = simdutf8::basic::from_utf8(&data).expect("JSON is UTF-8");
        Event::written_here(&json::object_of(attributes, Some(("data", data))))
    }
}
