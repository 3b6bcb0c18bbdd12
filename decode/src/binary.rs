//! Binary mode: attributes in headers, and the value as data.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{EventError, is_json_type};
use eventfan_json as json;

use crate::column;
use crate::reading::Reading;
use crate::record::Record;
use crate::wrapping::{json_text, unwrap_connect};

/// No value of these begins with a quotation mark, so one that does was quoted on its way.
const NEVER_QUOTED: [&str; 4] = ["source", "time", "dataschema", "datacontenttype"];

pub fn is_binary(record: &Record, value: Option<&[u8]>) -> bool {
    if !record
        .headers
        .iter()
        .any(|(key, _)| attribute_name(key).is_some())
    {
        return false;
    }
    let content_type = record.header("content-type");
    let structured = b"application/cloudevents";
    if content_type
        .and_then(|label| label.get(..structured.len()))
        .is_some_and(|start| start.eq_ignore_ascii_case(structured))
    {
        return false;
    }
    // Some producers repeat attributes in the headers of a structured event, and do not label it.
    let has_version = attribute(record, "specversion").is_some();
    if has_version && content_type.is_some() {
        return true;
    }
    let members = value
        .and_then(|value| json::members(json_text(value).ok()?).ok())
        .unwrap_or_default();
    let id = json::member(&members, "id").map(json::text_of);
    let is_the_event = !has_version || id.as_deref().map(str::as_bytes) == attribute(record, "id");
    !(json::member(&members, "specversion").is_some() && is_the_event)
}

fn attribute_name(header: &str) -> Option<&str> {
    let (prefix, name) = header.split_at_checked(3)?;
    (prefix.eq_ignore_ascii_case("ce_") || prefix.eq_ignore_ascii_case("ce-")).then_some(name)
}

fn attribute<'a>(record: &Record<'a>, name: &str) -> Option<&'a [u8]> {
    let is_it = |key: &str| attribute_name(key).is_some_and(|key| key.eq_ignore_ascii_case(name));
    record
        .headers
        .iter()
        .rev()
        .find(|(key, _)| is_it(key))
        .and_then(|(_, value)| *value)
}

impl Reading<'_> {
    pub(super) fn binary(&mut self, value: Option<&[u8]>) -> Result<(), EventError> {
        let record = self.record;
        let attributes = attributes(record)?;
        let find = |name: &str| {
            attributes
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| &**value)
        };
        if find("type").is_some_and(|ty| !(self.wanted)(ty)) {
            self.pass_over(
                find("source").unwrap_or_default(),
                find("id").unwrap_or_default(),
            );
            return Ok(());
        }
        let Some(bytes) = value else {
            return self.assemble(&attributes, None);
        };
        let media_type = find("datacontenttype");
        let data = match json_text(bytes) {
            Ok(text)
                if media_type.map_or_else(|| json::is_valid(text), is_json_type)
                    && !text.is_empty() =>
            {
                json::validate(text)
                    .map_err(|error| EventError(format!("the data is invalid json: {error}")))?;
                // Debezium's outbox router marks its records with the row's id.
                let is_routed = record.header("id").is_some();
                Some(if is_routed {
                    column::payload_json(column::payload_text(unwrap_connect(text))?)
                } else {
                    text.into()
                })
            }
            _ => str::from_utf8(bytes)
                .ok()
                .filter(|_| media_type.is_some_and(is_text_type))
                .map(|text| json::quote(text).into()),
        };
        match data {
            Some(data) => self.assemble(&attributes, Some(("data", &data))),
            None => self.assemble(
                &attributes,
                Some(("data_base64", &format!("\"{}\"", BASE64.encode(bytes)))),
            ),
        }
    }
}

type Attribute<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Never empty. Where a header is repeated, the last one counts.
fn attributes<'a>(record: &Record<'a>) -> Result<Vec<Attribute<'a>>, EventError> {
    let missing = || EventError("the header `ce_specversion` is missing".into());
    // Connect's JsonConverter quotes or wraps every header alike.
    let is_converted = matches!(
        attribute(record, "specversion")
            .ok_or_else(missing)?
            .first(),
        Some(b'"' | b'{')
    );
    let quoted_by_spring = quoted_by_spring(record);
    let named = record
        .headers
        .iter()
        .filter_map(|(key, value)| Some((attribute_name(key)?, (*value)?)));
    let content_type = record
        .header("content-type")
        .map(|value| ("datacontenttype", value));
    let mut attributes: Vec<Attribute> = Vec::with_capacity(record.headers.len());
    let mut seen = rustc_hash::FxHashSet::default();
    for (name, value) in named.chain(content_type).rev() {
        let name: Cow<str> = if name.bytes().any(|b| b.is_ascii_uppercase()) {
            name.to_ascii_lowercase().into()
        } else {
            name.into()
        };
        let value = str::from_utf8(value)
            .map_err(|_| EventError(format!("the header for `{name:.40}` is not UTF-8")))?;
        let is_quoted = is_converted
            || NEVER_QUOTED.contains(&&*name)
            || quoted_by_spring.iter().any(|own| *own == name);
        let value = if is_quoted {
            unwrap_connect(value)
        } else {
            value.into()
        };
        let value = match &*name {
            "data" | "data_base64" => continue,
            // Connect's InsertHeader reads the literal 1.0 as a number.
            "specversion" if value == "1" => "1.0".into(),
            "time" => column::rfc3339(value),
            _ => value,
        };
        if seen.insert(name.clone()) {
            attributes.push((name, value));
        }
    }
    attributes.reverse();
    Ok(attributes)
}

/// Spring writes each header that is not a Java string as JSON, and lists the classes in a header of its own.
fn quoted_by_spring(record: &Record) -> Vec<String> {
    let classes = record
        .header("spring_json_header_types")
        .and_then(|list| json::members(json_text(list).ok()?).ok());
    let others = classes
        .into_iter()
        .flatten()
        .filter(|(_, class)| json::text_of(class) != "java.lang.String");
    others
        .filter_map(|(header, _)| Some(attribute_name(&header)?.to_ascii_lowercase()))
        .collect()
}

fn is_text_type(media_type: &str) -> bool {
    let media_type = media_type.to_ascii_lowercase();
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    essence.starts_with("text/") || essence.ends_with("xml") || essence.ends_with("urlencoded")
}
