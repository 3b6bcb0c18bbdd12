//! Turns a Kafka record into events, whatever form its producer chose.

mod binary;
mod column;
mod outbox;
mod registry;

use std::borrow::Cow;

use eventfan_core::json::Kind::PlainString;
use eventfan_core::json::{self, Detail, Member, Object};
use eventfan_core::{Event, EventError, MAX_DEPTH, MAX_SIZE, activity};
use serde_json::value::RawValue;

pub use self::outbox::Outbox;

/// A Kafka record, or any other message with headers.
#[derive(Debug, Clone, Default)]
pub struct Record<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
    /// The value.
    pub value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// The last header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().rev().find(|(key, _)| key.eq_ignore_ascii_case(name)).and_then(|(_, value)| *value)
    }
}

/// Why a record holds no event, and is no fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    /// It has no value and no event headers, or is an empty batch.
    Tombstone,
    /// An outbox row was deleted or updated.
    Delete,
    /// A connector says that it is alive.
    Heartbeat,
    /// A PostgreSQL session wrote a message to the log that is no JSON object.
    LogicalMessage,
}

impl Skip {
    /// Every reason, with its word. A reason's number is its place here.
    pub const ALL: [(Skip, &str); 4] = [
        (Skip::Tombstone, "tombstone"),
        (Skip::Delete, "delete"),
        (Skip::Heartbeat, "heartbeat"),
        (Skip::LogicalMessage, "logical_message"),
    ];
}

/// What a record holds.
#[derive(Debug, Default)]
pub struct Decoded {
    /// Its events of the wanted types, in order.
    pub events: Vec<Event>,
    /// Why it holds none.
    pub skipped: Option<Skip>,
    /// Why it, or part of it, cannot be read.
    pub unreadable: Option<EventError>,
    /// For a batch, the elements that cannot be read, as a JSON array.
    pub unreadable_part: Option<String>,
    /// Each event's JSON is the record's value or an element of it, so it can stand in for the value.
    pub verbatim: bool,
}

/// Reads records.
#[derive(Debug, Clone)]
pub struct Decoder {
    outboxes: Vec<Outbox>,
    max_depth: usize,
    max_size: usize,
    refuses_activity: bool,
}

impl Decoder {
    /// A decoder that knows these outbox tables, and Apiman's.
    pub fn new(outboxes: &[Outbox]) -> Self {
        Self {
            outboxes: [outboxes, &[Outbox::apiman()]].concat(),
            max_depth: MAX_DEPTH,
            max_size: MAX_SIZE,
            refuses_activity: false,
        }
    }

    /// A decoder for eventfan's own activity, which may wrap an event that is at the limits.
    pub fn for_activity() -> Self {
        Self { outboxes: Vec::new(), max_depth: MAX_DEPTH + 8, max_size: 4 * MAX_SIZE, refuses_activity: false }
    }

    /// The same decoder for what eventfan itself writes to Kafka on others' behalf: it refuses the types of activity.
    pub fn for_input(self) -> Self {
        Self { refuses_activity: true, ..self }
    }

    /// All events of a record.
    pub fn decode(&self, record: &Record) -> Decoded {
        self.decode_wanted(record, Detail::Members, &mut |_| true)
    }

    /// The events whose type is wanted. A record is read no further than it takes to see that it holds none.
    pub fn decode_wanted(&self, record: &Record, detail: Detail, wanted: &mut dyn FnMut(&str) -> bool) -> Decoded {
        let mut reading = Reading { decoder: self, record, detail, wanted, found: Decoded::default() };
        let unreadable = reading.record().err().map(|error| registry::explain(error, record));
        Decoded { unreadable, ..reading.found }
    }
}

/// The work on one record.
struct Reading<'a> {
    decoder: &'a Decoder,
    record: &'a Record<'a>,
    detail: Detail,
    wanted: &'a mut dyn FnMut(&str) -> bool,
    found: Decoded,
}

type Outcome = Result<(), EventError>;

impl Reading<'_> {
    fn record(&mut self) -> Outcome {
        let record = self.record;
        let (size, limit) = (record.value.map_or(0, <[u8]>::len), self.decoder.max_size);
        if size > limit {
            return Err(EventError(format!("the record's size is {size} bytes, over the limit of {limit}")));
        }
        if record.topic.starts_with("__debezium-heartbeat") {
            return self.skip(Skip::Heartbeat);
        }
        let value = record.value.map(registry::without_prefix);
        if binary::is_binary(record, value) {
            return self.binary(value);
        }
        if let Some(outbox) = self.decoder.outboxes.iter().find(|outbox| outbox.is_routed_in_headers(record)) {
            // The router writes no value for a row whose payload is null.
            return self.routed_row(outbox, value.unwrap_or(b"null"));
        }
        let Some(value) = value else { return self.skip(Skip::Tombstone) };
        if leading_type(value).is_some_and(|ty| !(self.wanted)(ty)) {
            return Ok(());
        }
        let text = json_text(value)?;
        self.found.verbatim = true;
        if text.trim_ascii_start().starts_with('[') { self.batch(text) } else { self.value(text) }
    }

    /// An event, or one of the wrappings that Kafka Connect puts around an event or outbox row.
    fn value(&mut self, text: &str) -> Outcome {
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

    fn object(&mut self, object: Object) -> Outcome {
        let members = object.members();
        let member = |name| json::member(members, name);
        match (member("op"), member("after")) {
            _ if is_event(&object) => self.event(object),
            // MongoDB's connector writes the row as a string of JSON.
            (Some("\"c\"" | "\"r\""), Some(row)) => self.row(&json::members(&json::text_of(row))?),
            (Some("\"m\""), _) if member("message").is_some() => self.logical_message(members),
            (Some("\"u\"" | "\"d\"" | "\"t\""), _) if member("ts_ms").or(member("before")).is_some() => {
                self.skip(Skip::Delete)
            }
            _ if matches!(member("__deleted"), Some("\"true\"" | "true")) => self.skip(Skip::Delete),
            _ if members.len() == 1 && member("ts_ms").is_some() => self.skip(Skip::Heartbeat),
            _ => self.row(members),
        }
    }

    /// `pg_logical_emit_message` carries heartbeats, and also the events of an outbox that has no table.
    fn logical_message(&mut self, envelope: &[Member]) -> Outcome {
        let message = json::members(json::member(envelope, "message").unwrap_or_default())?;
        let content =
            json::member(&message, "content").and_then(|content| column::from_base64(&json::text_of(content)));
        let Ok(object) = Object::read(content.as_deref().unwrap_or_default(), self.detail) else {
            return self.skip(Skip::LogicalMessage);
        };
        let read = if is_event(&object) { self.event(object) } else { self.row(object.members()) };
        read.map_err(|error| EventError(format!("in a logical decoding message: {error}")))
    }

    /// Delivers the good elements, whatever the others are.
    fn batch(&mut self, text: &str) -> Outcome {
        let elements: Vec<&RawValue> = serde_json::from_str(text)?;
        if elements.is_empty() {
            return self.skip(Skip::Tombstone);
        }
        let mut bad = Vec::new();
        let mut outcome = Ok(());
        for (index, element) in elements.iter().enumerate() {
            if let Err(error) = self.structured(element.get()) {
                bad.push(element.get());
                outcome = outcome.and(Err(EventError(format!("element {} of the batch: {error}", index + 1))));
            }
        }
        self.found.unreadable_part = outcome.is_err().then(|| format!("[{}]", bad.join(",")));
        outcome
    }

    fn structured(&mut self, text: &str) -> Outcome {
        self.event(Object::read(text, self.detail)?)
    }

    fn event(&mut self, object: Object) -> Outcome {
        let (depth, event) = (object.depth(), Event::from_object(object)?);
        if self.decoder.refuses_activity && event.ty().starts_with(activity::PREFIX) {
            return Err(EventError("types that start with `eventfan.` are eventfan's own".into()));
        }
        // Checked whether wanted or not, since all sinks must agree on what a batch's dead letter holds.
        if depth > self.decoder.max_depth {
            return Err(EventError(format!(
                "the event's nesting depth is over the limit of {}",
                self.decoder.max_depth
            )));
        }
        if (self.wanted)(event.ty()) {
            self.found.events.push(event);
        }
        Ok(())
    }

    /// An event put together from attributes, and a last member whose value is JSON text.
    fn assemble(&mut self, attributes: &[(Cow<str>, Cow<str>)], data: Option<(&str, &str)>) -> Outcome {
        self.structured(&json::object_of(attributes.iter().map(|(name, value)| (&**name, &**value)), data))
    }

    fn skip(&mut self, reason: Skip) -> Outcome {
        self.found.skipped = Some(reason);
        Ok(())
    }
}

/// The type of a structured event that names it before its data, as nearly all do. Every sink reads every record,
/// so one that it does not want must cost next to nothing.
fn leading_type(json: &[u8]) -> Option<&str> {
    let (mut is_event, mut ty) = (false, None);
    for (name, value) in json::leading_members(json) {
        match &json[name.span()] {
            b"specversion" => is_event = true,
            b"type" => ty = ty.or(Some(value)),
            _ => {}
        }
        if let Some(ty) = ty.filter(|_| is_event) {
            return str::from_utf8(&json[ty.span()]).ok().filter(|text| ty.kind == PlainString && !text.is_empty());
        }
    }
    None
}

pub(crate) fn json_text(bytes: &[u8]) -> Result<&str, EventError> {
    let text = simdutf8::compat::from_utf8(bytes)
        .map_err(|error| EventError(format!("the value is not json in UTF-8: {error}")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn is_event(object: &Object) -> bool {
    json::member(object.members(), "specversion").is_some()
}

/// What JsonConverter was given: without its schema wrapper, and without the quotes that it puts around text.
fn unwrap_connect(text: &str) -> Cow<'_, str> {
    unwrap_members(text, &json::members(text).unwrap_or_default())
}

fn unwrap_members<'a>(text: &'a str, members: &[Member<'a>]) -> Cow<'a, str> {
    let payload =
        json::member(members, "payload").filter(|_| members.len() == 2 && json::member(members, "schema").is_some());
    match payload.unwrap_or(text) {
        quoted if quoted.starts_with('"') && json::is_valid(quoted) => json::text_of(quoted.trim_end()),
        plain => plain.into(),
    }
}
