//! A CloudEvent that keeps the bytes it came in.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use eventfan_json as json;
use eventfan_json::{Detail, Node, Object};
use serde_json::Value;

use crate::envelope::{Envelope, Text, decode_base64};
use crate::event_error::EventError;

/// The deepest that objects and arrays may nest in a producer's event.
pub const MAX_DEPTH: usize = 100;
/// The most bytes that a producer's record may have.
pub const MAX_SIZE: usize = 8 << 20;

/// A CloudEvent in structured JSON form. Clones share the text.
#[derive(Clone)]
pub struct Event(Arc<Parsed>);

struct Parsed {
    json: Box<str>,
    /// Our own events are read only when asked about, which most receipts never are.
    envelope: OnceLock<Envelope>,
}

/// An event's payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Data<'a> {
    /// There is none.
    None,
    /// The `data` member, as JSON text.
    Json(&'a str),
    /// Decoded base64.
    Bytes(Vec<u8>),
}

impl Event {
    /// Reads an event in structured form, of version 1.0 or 0.3.
    pub fn parse(json: &str) -> Result<Self, EventError> {
        Self::from_object(Object::read(json, Detail::Members)?)
    }

    /// Like [`parse`](Self::parse), for text that has been read.
    #[doc(hidden)]
    pub fn from_object(object: Object) -> Result<Self, EventError> {
        let json = object.text;
        Ok(Self(Arc::new(Parsed {
            envelope: Envelope::of(object)?.into(),
            json: json.into(),
        })))
    }

    /// For text that is known to be an event. It is not read until something is asked of it.
    #[doc(hidden)]
    pub fn written_here(json: &str) -> Self {
        Self(Arc::new(Parsed {
            json: json.into(),
            envelope: OnceLock::new(),
        }))
    }

    /// The event in structured form: the producer's own bytes, if it came in that form.
    pub fn json(&self) -> &str {
        &self.0.json
    }

    /// The `id` attribute.
    pub fn id(&self) -> &str {
        self.text(&self.envelope().id)
    }

    /// The `source` attribute.
    pub fn source(&self) -> &str {
        self.text(&self.envelope().source)
    }

    /// The `type` attribute.
    pub fn ty(&self) -> &str {
        self.text(&self.envelope().ty)
    }

    /// The `time` attribute, if it is there and well-formed.
    pub fn time(&self) -> Option<DateTime<Utc>> {
        Some(
            DateTime::parse_from_rfc3339(&self.attribute("time")?)
                .ok()?
                .to_utc(),
        )
    }

    /// Any attribute, as text. A null attribute is absent.
    pub fn attribute(&self, name: &str) -> Option<Cow<'_, str>> {
        self.member(name)
            .filter(|value| *value != "null")
            .map(json::text_of)
    }

    /// Every attribute with its text, in the producer's order.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.members()
            .filter(|(name, value)| !matches!(*name, "data" | "data_base64") && *value != "null")
            .map(|(name, value)| (name, json::text_of(value)))
    }

    /// Every member, data included, with its value as JSON text.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.envelope()
            .members
            .iter()
            .map(|(name, value)| (self.text(name), &self.0.json[value.clone()]))
    }

    /// One member's value as JSON text.
    pub fn member(&self, name: &str) -> Option<&str> {
        let is_named = |key: &Text| match key {
            Text::Span(span) => span.len() == name.len() && self.text(key) == name,
            Text::Unescaped(key) => key == name,
        };
        self.envelope()
            .members
            .iter()
            .rfind(|(key, _)| is_named(key))
            .map(|(_, value)| &self.0.json[value.clone()])
    }

    /// Every scalar and bracket inside [`json`](Self::json), in order.
    #[doc(hidden)]
    pub fn outline(&self) -> Cow<'_, [Node]> {
        let walk = || Object::outlined(self.json())?.outline;
        self.envelope()
            .outline
            .as_deref()
            .map_or_else(|| walk().expect("an event is an object").into(), Cow::from)
    }

    /// The bytes of memory that its text and its outline hold.
    pub fn size(&self) -> usize {
        let outline = self
            .0
            .envelope
            .get()
            .and_then(|envelope| envelope.outline.as_ref());
        self.0.json.len() + outline.map_or(0, Vec::capacity) * size_of::<Node>()
    }

    /// The payload.
    pub fn data(&self) -> Data<'_> {
        let data = self.member("data");
        let encoded_by_0_3 = || {
            self.attribute("datacontentencoding")
                .is_some_and(|e| e.eq_ignore_ascii_case("base64"))
        };
        let encoded = self
            .member("data_base64")
            .or(data.filter(|_| encoded_by_0_3()));
        encoded
            .and_then(decode_base64)
            .map_or(data.map_or(Data::None, Data::Json), Data::Bytes)
    }

    /// The JSON text of `data` or `data_base64`, as it counts for the event's identity.
    #[doc(hidden)]
    pub fn data_as_written(&self) -> &str {
        self.member("data_base64")
            .or(self.member("data"))
            .unwrap_or("null")
    }

    /// The payload as the body of a message in binary mode.
    pub fn body(&self) -> Cow<'_, [u8]> {
        let is_text = self
            .attribute("datacontenttype")
            .is_some_and(|media| !is_json_type(&media));
        match self.data() {
            Data::None => Cow::Borrowed(&[]),
            Data::Bytes(bytes) => bytes.into(),
            Data::Json(json) if is_text => json::text_of(json).into_owned().into_bytes().into(),
            Data::Json(json) => json.as_bytes().into(),
        }
    }

    /// The whole event as a tree.
    pub fn to_value(&self) -> Value {
        json::to_value(self.json())
    }

    #[inline]
    fn envelope(&self) -> &Envelope {
        let read = || Envelope::of(Object::read(self.json(), Detail::Members)?);
        self.0
            .envelope
            .get_or_init(|| read().expect("we write only events"))
    }

    #[inline]
    fn text<'a>(&'a self, text: &'a Text) -> &'a str {
        match text {
            Text::Span(span) => &self.0.json[span.clone()],
            Text::Unescaped(text) => text,
        }
    }
}

/// Whether a media type means JSON: `*/json` or `*/*+json`, in any case and with any parameters.
pub fn is_json_type(media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    essence
        .rsplit(['/', '+'])
        .next()
        .is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"))
}

/// The bytes of [`Event::json`].
impl AsRef<[u8]> for Event {
    fn as_ref(&self) -> &[u8] {
        self.json().as_bytes()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json())
    }
}

impl TryFrom<&cloudevents::Event> for Event {
    type Error = EventError;

    fn try_from(event: &cloudevents::Event) -> Result<Self, EventError> {
        Self::parse(&serde_json::to_string(event)?)
    }
}

/// The SDK is stricter than [`Event`], and normalises times and the order of keys.
impl TryFrom<&Event> for cloudevents::Event {
    type Error = EventError;

    fn try_from(event: &Event) -> Result<Self, EventError> {
        serde_json::from_str(event.json()).map_err(|error| EventError(error.to_string()))
    }
}
