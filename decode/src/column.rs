//! The values of an outbox row's columns, as Debezium's connectors write them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::SecondsFormat;
use eventfan_core::EventError;
use eventfan_core::time::from_unix;
use eventfan_json as json;

/// What a connector writes in place of a large value that the database's log did not have.
const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The text of a column whose value is this JSON.
pub fn text_of(value: &str) -> Cow<'_, str> {
    let unwrapped = value.starts_with('{').then(|| typed_value(value)).flatten();
    unwrapped.map_or_else(|| json::text_of(value), Cow::Owned)
}

/// MongoDB's extended JSON, such as `{"$oid": "65a0…"}`, and Oracle's NUMBER.
fn typed_value(object: &str) -> Option<String> {
    let members = json::members(object).ok()?;
    match &members[..] {
        // A date may wrap a number in turn, and nothing nests deeper.
        [(name, value)] if name.starts_with('$') && json::depth(value)? < 2 => {
            Some(text_of(value).into_owned())
        }
        [_, _] => {
            let scale = json::member(&members, "scale")?.parse().ok()?;
            decimal(
                &BASE64
                    .decode(json::text_of(json::member(&members, "value")?).as_bytes())
                    .ok()?,
                scale,
            )
        }
        _ => None,
    }
}

/// A big-endian integer in two's complement, of which the last `scale` digits follow the point.
fn decimal(bytes: &[u8], scale: i8) -> Option<String> {
    let is_negative = *bytes.first()? >= 0x80;
    let mut extended = [if is_negative { 0xff } else { 0 }; 16];
    extended[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    let digits = i128::from_be_bytes(extended).unsigned_abs();
    let sign = if is_negative { "-" } else { "" };
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        return Some(format!("{sign}{digits}{}", "0".repeat(places)));
    }
    let padded = format!("{digits:0width$}", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// A payload column's text, or the JSON in it if it is a `bytea` or BLOB, which comes as base64.
pub fn payload_text(text: Cow<str>) -> Result<Cow<str>, EventError> {
    let is_payload = |decoded: &String| {
        decoded == PLACEHOLDER
            || (decoded.trim_start().starts_with(['{', '[']) && json::is_valid(decoded))
    };
    let decoded = from_base64(&text).filter(is_payload);
    let text = decoded.map_or(text, Cow::Owned);
    if text == PLACEHOLDER {
        return Err(EventError(format!(
            "the connector left the payload out, and sent `{PLACEHOLDER}`; for Oracle, set `lob.enabled`"
        )));
    }
    Ok(text)
}

/// The text that this base64 holds.
pub fn from_base64(encoded: &str) -> Option<String> {
    // JSON is the usual case, and is spared a buffer.
    if encoded.starts_with('{') {
        return None;
    }
    String::from_utf8(BASE64.decode(encoded).ok()?).ok()
}

/// A payload column's text as JSON: itself if it is JSON, or else a string.
pub fn payload_json(text: Cow<str>) -> Cow<str> {
    if json::is_valid(&text) {
        text
    } else {
        json::quote(&text).into()
    }
}

/// Debezium gives a time as text, or as a count since 1970.
pub fn rfc3339(time: Cow<str>) -> Cow<str> {
    let counted = time.parse().ok().and_then(from_unix);
    counted.map_or(time, |time| {
        time.to_rfc3339_opts(SecondsFormat::AutoSi, true).into()
    })
}
