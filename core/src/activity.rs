//! The events that eventfan itself emits: receipts, approval changes and sink health.

use chrono::{DateTime, Utc};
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

/// Every delivery has a receipt, and the SDK would build a tree for each.
#[derive(Serialize)]
struct Structured<'a, D> {
    specversion: &'a str,
    id: &'a str,
    #[serde(rename = "type")]
    ty: &'a str,
    source: &'a str,
    time: DateTime<Utc>,
    #[serde(skip_serializing_if = "Option::is_none")]
    case: Option<&'a str>,
    datacontenttype: &'a str,
    data: D,
}

impl<D: Serialize> Activity<'_, D> {
    /// The CloudEvent, from the deployment called `name`.
    pub fn into_event(self, name: &str) -> Event {
        let structured = Structured {
            specversion: "1.0",
            id: &self.id,
            ty: &[PREFIX, self.kind].concat(),
            source: &["/eventfan/", name].concat(),
            time: self.time,
            case: self.case,
            datacontenttype: "application/json",
            data: self.data,
        };
        let mut text = Vec::with_capacity(1024);
        serde_json::to_writer(&mut text, &structured).expect("the data is JSON");
        Event::parse(simdutf8::basic::from_utf8(&text).expect("JSON is UTF-8")).expect("the id is not empty")
    }
}
