//! A CloudEvent that keeps the bytes it came in.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::json::{self, Detail, Member, Node, Object};

/// The deepest that objects and arrays may nest in a producer's event.
pub const MAX_DEPTH: usize = 100;
/// The most bytes that a producer's record may have.
pub const MAX_SIZE: usize = 8 << 20;

/// Why something is not a CloudEvent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EventError(pub String);

impl From<serde_json::Error> for EventError {
    fn from(error: serde_json::Error) -> Self {
        match error.is_data() {
            // serde's own words would quote the value.
            true => Self("the json is not an object, so it is no event".into()),
            false => Self(format!("invalid json: {error}")),
        }
    }
}

/// A CloudEvent in structured JSON form. Clones share the text.
#[derive(Clone)]
pub struct Event(Arc<Parsed>);

struct Parsed {
    json: Box<str>,
    members: Vec<(Text, Range<usize>)>,
    outline: Option<Vec<Node>>,
    id: Text,
    source: Text,
    ty: Text,
}

/// Text that lies in the event's JSON, unless it had to be unescaped.
enum Text {
    Span(Range<usize>),
    Unescaped(String),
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
    pub fn from_object(Object { text: json, members, outline, .. }: Object) -> Result<Self, EventError> {
        let span = |part: &str| {
            let start = part.as_ptr() as usize - json.as_ptr() as usize;
            start..start + part.len()
        };
        let text = |part: &Cow<str>| match part {
            Cow::Borrowed(part) => Text::Span(span(part)),
            Cow::Owned(part) => Text::Unescaped(part.clone()),
        };
        let given = Given::in_members(&members);
        let version = given.version.required("specversion")?;
        if !matches!(&*version, "1.0" | "0.3") {
            return Err(EventError(format!("specversion is `{version:.20}`; 1.0 and 0.3 are supported")));
        }
        let (id, source) = (given.id.required("id")?, given.source.required("source")?);
        if let Some(encoded) = given.data_base64.present() {
            if given.data.present().is_some() {
                return Err(EventError("the event has both `data` and `data_base64`".into()));
            }
            decode_base64(encoded).ok_or_else(|| EventError("`data_base64` is not base64".into()))?;
        }
        Ok(Self(Arc::new(Parsed {
            ty: text(&given.ty.required("type")?),
            id: text(&id),
            source: text(&source),
            members: members.into_iter().map(|(name, value)| (text(&name), span(value))).collect(),
            outline,
            json: json.into(),
        })))
    }

    /// The event in structured form: the producer's own bytes, if it came in that form.
    pub fn json(&self) -> &str {
        &self.0.json
    }

    /// The `id` attribute.
    pub fn id(&self) -> &str {
        self.text(&self.0.id)
    }

    /// The `source` attribute.
    pub fn source(&self) -> &str {
        self.text(&self.0.source)
    }

    /// The `type` attribute.
    pub fn ty(&self) -> &str {
        self.text(&self.0.ty)
    }

    /// The `time` attribute, if it is there and well-formed.
    pub fn time(&self) -> Option<DateTime<Utc>> {
        Some(DateTime::parse_from_rfc3339(&self.attribute("time")?).ok()?.to_utc())
    }

    /// Any attribute, as text. A null attribute is absent.
    pub fn attribute(&self, name: &str) -> Option<Cow<'_, str>> {
        self.member(name).filter(|value| *value != "null").map(json::text_of)
    }

    /// Every attribute with its text, in the producer's order.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.members()
            .filter(|(name, value)| !matches!(*name, "data" | "data_base64") && *value != "null")
            .map(|(name, value)| (name, json::text_of(value)))
    }

    /// Every member, data included, with its value as JSON text.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.members.iter().map(|(name, value)| (self.text(name), &self.0.json[value.clone()]))
    }

    /// One member's value as JSON text.
    pub fn member(&self, name: &str) -> Option<&str> {
        let is_named = |key: &Text| match key {
            Text::Span(span) => span.len() == name.len() && self.text(key) == name,
            Text::Unescaped(key) => key == name,
        };
        self.0.members.iter().rfind(|(key, _)| is_named(key)).map(|(_, value)| &self.0.json[value.clone()])
    }

    /// Every scalar and bracket inside [`json`](Self::json), in order.
    pub fn outline(&self) -> Cow<'_, [Node]> {
        let walk = || Object::outlined(self.json())?.outline;
        self.0.outline.as_deref().map_or_else(|| walk().expect("an event is an object").into(), Cow::from)
    }

    /// The bytes of memory that its text and its outline hold.
    pub fn size(&self) -> usize {
        self.0.json.len() + self.0.outline.as_ref().map_or(0, Vec::capacity) * size_of::<Node>()
    }

    /// The payload.
    pub fn data(&self) -> Data<'_> {
        let data = self.member("data");
        let encoded_by_0_3 = || self.attribute("datacontentencoding").is_some_and(|e| e.eq_ignore_ascii_case("base64"));
        let encoded = self.member("data_base64").or(data.filter(|_| encoded_by_0_3()));
        encoded.and_then(decode_base64).map_or(data.map_or(Data::None, Data::Json), Data::Bytes)
    }

    /// The payload as the body of a message in binary mode.
    pub fn body(&self) -> Cow<'_, [u8]> {
        let is_text = self.attribute("datacontenttype").is_some_and(|media| !is_json_type(&media));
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
    essence.rsplit(['/', '+']).next().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"))
}

/// The members that make an object an event.
#[derive(Default)]
struct Given<'a> {
    version: Values<'a>,
    id: Values<'a>,
    source: Values<'a>,
    ty: Values<'a>,
    data: Values<'a>,
    data_base64: Values<'a>,
}

/// What is given under one name.
#[derive(Default)]
struct Values<'a> {
    last: Option<&'a str>,
    differ: bool,
}

impl<'a> Given<'a> {
    fn in_members(members: &[Member<'a>]) -> Self {
        let mut given = Self::default();
        for (name, value) in members {
            let values = match &**name {
                "specversion" => &mut given.version,
                "id" => &mut given.id,
                "source" => &mut given.source,
                "type" => &mut given.ty,
                "data" => &mut given.data,
                "data_base64" => &mut given.data_base64,
                _ => continue,
            };
            values.differ |= values.last.replace(value).is_some_and(|earlier| earlier != *value);
        }
        given
    }
}

impl<'a> Values<'a> {
    fn present(&self) -> Option<&'a str> {
        self.last.filter(|value| *value != "null")
    }

    fn required(&self, name: &str) -> Result<Cow<'a, str>, EventError> {
        let problem = match self.present() {
            _ if self.differ => "is given twice",
            None => "is missing",
            Some("\"\"") => "is empty",
            Some(value) if !value.starts_with('"') => "is not a string",
            Some(value) => return Ok(json::text_of(value)),
        };
        Err(EventError(format!("the attribute `{name}` {problem}")))
    }
}

fn decode_base64(value: &str) -> Option<Vec<u8>> {
    value.starts_with('"').then(|| BASE64.decode(json::text_of(value).as_bytes()).ok())?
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
