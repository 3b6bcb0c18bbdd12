//! The events that eventfan itself emits: receipts, approval changes and sink health.

use chrono::{DateTime, Utc};
use cloudevents::{EventBuilder, EventBuilderV10};
use serde_json::Value;

use crate::Event;

/// How the type of every activity event begins.
pub const PREFIX: &str = "eventfan.";

/// An event to emit. Emitting the same one again adds nothing to the history.
#[derive(Debug, Clone)]
pub struct Activity<'a> {
    /// The type after [`PREFIX`], such as `approval.opened`.
    pub kind: &'a str,
    /// Unique to this occurrence.
    pub id: String,
    /// When it happened.
    pub time: DateTime<Utc>,
    /// The case that it belongs to. It becomes the attribute `case`.
    pub case: Option<&'a str>,
    /// Where this is about a producer's event, `event` holds it, or at least its `source`, `id` and `type`.
    pub data: Value,
}

impl Activity<'_> {
    /// The CloudEvent, from the deployment called `name`.
    pub fn into_event(self, name: &str) -> Event {
        let mut builder = EventBuilderV10::new()
            .id(self.id)
            .source(format!("/eventfan/{name}"))
            .ty(format!("{PREFIX}{}", self.kind))
            .time(self.time)
            .data("application/json", self.data);
        if let Some(case) = self.case {
            builder = builder.extension("case", case);
        }
        Event::try_from(&builder.build().expect("all required attributes are set"))
            .expect("the SDK writes valid events")
    }
}
