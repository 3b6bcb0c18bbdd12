//! The events that eventfan itself emits: receipts, approval changes and sink health.

use chrono::{DateTime, Utc};
use cloudevents::{EventBuilder, EventBuilderV10};
use serde_json::Value;

use crate::event::Event;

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
            .ty([PREFIX, self.kind].concat())
            .source(source_of(name))
            .time(self.time)
            .data("application/json", self.data);
        if let Some(case) = self.case {
            builder = builder.extension("case", case);
        }
        let built = builder
            .build()
            .expect("activity has every required attribute");
        Event::try_from(&built).expect("the SDK writes CloudEvents")
    }
}

/// The `source` of the activity of the deployment called `name`.
pub fn source_of(name: &str) -> String {
    ["/eventfan/", name].concat()
}

/// The activity without its largest values, for a topic that cannot take it whole. Its data says `shortened`.
///
/// No text is cut, since masks could not find their paths in half of an encoded payload.
pub fn shortened(activity: &Event) -> Event {
    const ROOM: usize = 256 << 10;
    let mut event = activity.to_value();
    fit(&mut event, ROOM);
    event["data"]["shortened"] = true.into();
    Event::parse(&event.to_string()).expect("the attributes of activity are small")
}

/// The smallest values are kept first, and each of the rest gets an even share of the room that is left.
fn fit(value: &mut Value, mut room: usize) {
    const LEAST_SHARE: usize = 64;
    let size_of = |value: &Value| value.to_string().len();
    if size_of(value) <= room {
        return;
    }
    let (names, mut children): (usize, Vec<&mut Value>) = match value {
        Value::Object(fields) => (
            fields.keys().map(|name| name.len() + 4).sum(),
            fields.values_mut().collect(),
        ),
        Value::Array(items) => (items.len(), items.iter_mut().collect()),
        _ => (0, Vec::new()),
    };
    room = room.saturating_sub(names);
    if children.is_empty() || room / children.len() < LEAST_SHARE {
        *value = "[left out]".into();
        return;
    }
    children.sort_by_cached_key(|child| size_of(child));
    for (others, child) in (1..=children.len()).rev().zip(children) {
        fit(child, room / others);
        room = room.saturating_sub(size_of(child));
    }
}
