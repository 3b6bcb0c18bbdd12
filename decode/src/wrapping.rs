//! Takes off what encloses JSON: a byte order mark, and the schema and quotes of Kafka Connect.

use std::borrow::Cow;

use eventfan_core::EventError;
use eventfan_json as json;
use eventfan_json::Member;

/// The bytes as text, without a byte order mark.
pub fn json_text(bytes: &[u8]) -> Result<&str, EventError> {
    let text = simdutf8::compat::from_utf8(bytes)
        .map_err(|error| EventError(format!("the value is not json in UTF-8: {error}")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// What JsonConverter was given: without its schema wrapper, and without the quotes that it puts around text.
pub fn unwrap_connect(text: &str) -> Cow<'_, str> {
    unwrap_members(text, &json::members(text).unwrap_or_default())
}

pub fn unwrap_members<'a>(text: &'a str, members: &[Member<'a>]) -> Cow<'a, str> {
    let payload = json::member(members, "payload")
        .filter(|_| members.len() == 2 && json::member(members, "schema").is_some());
    match payload.unwrap_or(text) {
        quoted if quoted.starts_with('"') && json::is_valid(quoted) => {
            json::text_of(quoted.trim_end())
        }
        plain => plain.into(),
    }
}
