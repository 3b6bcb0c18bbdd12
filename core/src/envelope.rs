//! What makes a JSON object a CloudEvent, and where its members lie.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_json as json;
use eventfan_json::{Member, Node, Object};

use crate::event_error::EventError;

pub struct Envelope {
    pub members: Vec<(Text, Range<usize>)>,
    pub outline: Option<Vec<Node>>,
    pub id: Text,
    pub source: Text,
    pub ty: Text,
}

/// Text that lies in the event's JSON, unless it had to be unescaped.
pub enum Text {
    Span(Range<usize>),
    Unescaped(String),
}

impl Envelope {
    pub fn of(
        Object {
            text: json,
            members,
            outline,
            ..
        }: Object,
    ) -> Result<Self, EventError> {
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
            return Err(EventError(format!(
                "specversion is `{version:.20}`; 1.0 and 0.3 are supported"
            )));
        }
        let id = given.id.required("id")?;
        let source = given.source.required("source")?;
        if let Some(encoded) = given.data_base64.present() {
            if given.data.present().is_some() {
                return Err(EventError(
                    "the event has both `data` and `data_base64`".into(),
                ));
            }
            decode_base64(encoded)
                .ok_or_else(|| EventError("`data_base64` is not base64".into()))?;
        }
        Ok(Self {
            ty: text(&given.ty.required("type")?),
            id: text(&id),
            source: text(&source),
            members: members
                .into_iter()
                .map(|(name, value)| (text(&name), span(value)))
                .collect(),
            outline,
        })
    }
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
            values.differ |= values
                .last
                .replace(value)
                .is_some_and(|earlier| earlier != *value);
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

pub fn decode_base64(value: &str) -> Option<Vec<u8>> {
    value
        .starts_with('"')
        .then(|| BASE64.decode(json::text_of(value).as_bytes()).ok())?
}
