//! The events that eventfan itself emits: receipts, approval changes and sink health.

use chrono::{DateTime, Utc};
use cloudevents::{EventBuilder, EventBuilderV10};
use serde::Serialize;
use serde_json::Value;

use crate::Event;

/// How the type of every activity event begins.
pub const PREFIX: &str = "eventfan.";

/// An event to emit. Emitting the same one again adds nothing to the history.
#[derive(Debug, Clone)]
pub struct Activity<'a, D = Value> {
    /// The type after [`PREFIX`], such as `approval.opened`.
    pub kind: &'a str,
    /// Unique to this occurrence.
    pub id: String,
    /// When it happened.
    pub time: DateTime<Utc>,
    /// The case that it belongs to. It becomes the attribute `case`.
    pub case: Option<&'a str>,
    /// Where this is about a producer's event, `event` holds it, or at least its `source`, `id` and `type`.
    pub data: D,
}

/// The SDK holds data only as a tree, which would cost more than all the rest of a receipt.
#[derive(Serialize)]
struct WithData<D> {
    #[serde(flatten)]
    attributes: cloudevents::Event,
    datacontenttype: &'static str,
    data: D,
}

impl<D: Serialize> Activity<'_, D> {
    /// The CloudEvent, from the deployment called `name`.
    pub fn into_event(self, name: &str) -> Event {
        let mut builder = EventBuilderV10::new()
            .id(self.id)
            .source(["/eventfan/", name].concat())
            .ty([PREFIX, self.kind].concat())
            .time(self.time);
        if let Some(case) = self.case {
            builder = builder.extension("case", case);
        }
        let attributes = builder.build().expect("all required attributes are set");
        let mut text = Vec::with_capacity(1024);
        serde_json::to_writer(
            &mut text,
            &WithData { attributes, datacontenttype: "application/json", data: self.data },
        )
        .expect("the data is JSON");
        Event::parse(simdutf8::basic::from_utf8(&text).expect("JSON is UTF-8")).expect("the SDK writes valid events")
    }
}
