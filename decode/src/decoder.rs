//! Finds out which form a record has.

use std::borrow::Cow;

use eventfan_core::{EventError, MAX_DEPTH, MAX_SIZE};
use eventfan_json as json;
use eventfan_json::Kind::PlainString;
use eventfan_json::{Detail, Member, Object, Token};
use serde_json::value::RawValue;

use crate::outbox::Outbox;
use crate::reading::{Reading, Settings, is_event};
use crate::record::{Decoded, Record, Skip};
use crate::wrapping::{json_text, unwrap_members};
use crate::{binary, column, registry};

/// Reads records.
#[derive(Debug, Clone)]
pub struct Decoder(Settings);

impl Decoder {
    /// A decoder that knows these outbox tables, and Apiman's.
    pub fn new(outboxes: &[Outbox]) -> Self {
        Self(Settings {
            outboxes: [outboxes, &[Outbox::apiman()]].concat(),
            max_depth: MAX_DEPTH,
            max_size: MAX_SIZE,
            refuses_activity: false,
        })
    }

    /// A decoder for eventfan's own activity, which may wrap an event that is at the limits.
    pub fn for_activity() -> Self {
        Self(Settings {
            outboxes: Vec::new(),
            max_depth: MAX_DEPTH + 8,
            max_size: 4 * MAX_SIZE,
            refuses_activity: false,
        })
    }

    /// The same decoder for what eventfan itself writes to Kafka on others' behalf: it refuses the types of activity.
    pub fn for_input(self) -> Self {
        Self(Settings {
            refuses_activity: true,
            ..self.0
        })
    }

    /// All events of a record.
    pub fn decode(&self, record: &Record) -> Decoded {
        self.decode_wanted(record, Detail::Members, &mut |_| true)
    }

    /// Like [`decode`](Self::decode), but a record is read no further once it is seen to hold no wanted type.
    pub fn decode_wanted(
        &self,
        record: &Record,
        detail: Detail,
        wanted: &mut dyn FnMut(&str) -> bool,
    ) -> Decoded {
        let mut reading = Reading {
            settings: &self.0,
            record,
            detail,
            wanted,
            found: Decoded::default(),
        };
        let unreadable = reading
            .record()
            .err()
            .map(|error| registry::explain(error, record));
        Decoded {
            unreadable,
            ..reading.found
        }
    }
}

impl Reading<'_> {
    fn record(&mut self) -> Result<(), EventError> {
        let record = self.record;
        let size = record.value.map_or(0, <[u8]>::len);
        let limit = self.settings.max_size;
        if size > limit {
            return Err(EventError(format!(
                "the record's size is {size} bytes, over the limit of {limit}"
            )));
        }
        if record.topic.starts_with("__debezium-heartbeat") {
            return self.skip(Skip::Heartbeat);
        }
        let value = record.value.map(registry::without_prefix);
        if binary::is_binary(record, value) {
            return self.binary(value);
        }
        if let Some(outbox) = self
            .settings
            .outboxes
            .iter()
            .find(|outbox| outbox.is_routed_in_headers(record))
        {
            // The router writes no value for a row whose payload is null.
            return self.routed_row(outbox, value.unwrap_or(b"null"));
        }
        let Some(value) = value else {
            return self.skip(Skip::Tombstone);
        };
        if let Some((source, id)) = unwanted_event(value, self.wanted) {
            self.pass_over(source, id);
            return Ok(());
        }
        let text = json_text(value)?;
        self.found.verbatim = true;
        if text.trim_ascii_start().starts_with('[') {
            self.batch(text)
        } else {
            self.value(text)
        }
    }

    /// An event, or one of the wrappings that Kafka Connect puts around an event or outbox row.
    fn value(&mut self, text: &str) -> Result<(), EventError> {
        let object = match Object::read(text, self.detail) {
            Ok(object) if is_event(&object) => return self.event(object),
            other => other,
        };
        self.found.verbatim = false;
        match unwrap_members(text, object.as_ref().map_or(&[], Object::members)) {
            unwrapped if unwrapped.trim() == "null" => self.skip(Skip::Delete),
            Cow::Borrowed(unwrapped) if unwrapped.len() == text.len() => self.object(object?),
            unwrapped => self.object(Object::read(&unwrapped, self.detail)?),
        }
    }

    fn object(&mut self, object: Object) -> Result<(), EventError> {
        let members = object.members();
        let member = |name| json::member(members, name);
        match (member("op"), member("after")) {
            _ if is_event(&object) => self.event(object),
            // MongoDB's connector writes the row as a string of JSON.
            (Some("\"c\"" | "\"r\""), Some(row)) => self.row(&json::members(&json::text_of(row))?),
            (Some("\"m\""), _) if member("message").is_some() => self.logical_message(members),
            (Some("\"u\"" | "\"d\"" | "\"t\""), _)
                if member("ts_ms").or(member("before")).is_some() =>
            {
                self.skip(Skip::Delete)
            }
            _ if matches!(member("__deleted"), Some("\"true\"" | "true")) => {
                self.skip(Skip::Delete)
            }
            _ if members.len() == 1 && member("ts_ms").is_some() => self.skip(Skip::Heartbeat),
            _ => self.row(members),
        }
    }

    /// `pg_logical_emit_message` carries heartbeats, and also the events of an outbox that has no table.
    fn logical_message(&mut self, envelope: &[Member]) -> Result<(), EventError> {
        let message = json::members(json::member(envelope, "message").unwrap_or_default())?;
        let content = json::member(&message, "content")
            .and_then(|content| column::from_base64(&json::text_of(content)));
        let Ok(object) = Object::read(content.as_deref().unwrap_or_default(), self.detail) else {
            return self.skip(Skip::LogicalMessage);
        };
        let read = if is_event(&object) {
            self.event(object)
        } else {
            self.row(object.members())
        };
        read.map_err(|error| EventError(format!("in a logical decoding message: {error}")))
    }

    /// Delivers the good elements, whatever the others are.
    fn batch(&mut self, text: &str) -> Result<(), EventError> {
        let elements: Vec<&RawValue> = serde_json::from_str(text)?;
        if elements.is_empty() {
            return self.skip(Skip::Tombstone);
        }
        let mut bad = Vec::new();
        let mut outcome = Ok(());
        for (index, element) in elements.iter().enumerate() {
            if let Err(error) = self.structured(element.get()) {
                bad.push(element.get());
                outcome = outcome.and(Err(EventError(format!(
                    "element {} of the batch: {error}",
                    index + 1
                ))));
            }
        }
        self.found.unreadable_part = outcome.is_err().then(|| format!("[{}]", bad.join(",")));
        outcome
    }
}

/// The source and id of a structured event that names them and an unwanted type before its data, as nearly all do.
/// A record that no sink wants must cost next to nothing.
fn unwanted_event<'a>(
    json: &'a [u8],
    wanted: &mut dyn FnMut(&str) -> bool,
) -> Option<(&'a str, &'a str)> {
    let text = |value: Token| {
        let text = str::from_utf8(&json[value.span()]).ok();
        text.filter(|text| value.kind == PlainString && !text.is_empty())
    };
    let mut is_event = false;
    let mut is_unwanted = false;
    let mut source = None;
    let mut id = None;
    for (name, value) in json::leading_members(json) {
        match &json[name.span()] {
            b"specversion" => is_event = true,
            b"source" => source = source.or(Some(value)),
            b"id" => id = id.or(Some(value)),
            b"type" if !is_unwanted && wanted(text(value)?) => return None,
            b"type" => is_unwanted = true,
            _ => {}
        }
        if let (true, true, Some(source), Some(id)) = (is_event, is_unwanted, source, id) {
            return text(source).zip(text(id));
        }
    }
    None
}
