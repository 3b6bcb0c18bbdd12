//! Reads JSON in place, so that digits, key order and odd keys survive.
//!
//! [`members`] validates its input. Everything else expects text that is known to be JSON.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// An object's member: its name, and its value as JSON text.
pub type Member<'a> = (Cow<'a, str>, &'a str);

/// The members of a JSON object, in order.
pub fn members(text: &str) -> serde_json::Result<Vec<Member<'_>>> {
    struct Members;

    impl<'a> Visitor<'a> for Members {
        type Value = Vec<Member<'a>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::with_capacity(12);
            while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                members.push((text_of(name.get()), value.get()));
            }
            Ok(members)
        }
    }

    let mut parser = serde_json::Deserializer::from_str(text);
    let members = parser.deserialize_map(Members)?;
    parser.end()?;
    Ok(members)
}

/// The value of the member called `name`; the last one, if there are several.
pub fn member<'a>(members: &[Member<'a>], name: &str) -> Option<&'a str> {
    members.iter().rev().find(|(key, _)| key == name).map(|(_, value)| *value)
}

/// A string's content, or any other value as it is written. Half a surrogate pair reads as U+FFFD.
pub fn text_of(value: &str) -> Cow<'_, str> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a JSON string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => value.into(),
        Some(plain) if !plain.as_bytes().contains(&b'\\') => plain.into(),
        Some(escaped) => {
            serde_json::Deserializer::from_str(value).deserialize_bytes(Lossy).map_or(escaped.into(), Cow::Owned)
        }
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string is always JSON")
}

/// Splits JSON into brackets, commas, colons and scalars, each as it is written. Strings keep their quotes.
pub fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let mut rest = json;
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => string_length(bytes),
            _ => bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' ')).unwrap_or(bytes.len()),
        };
        let token;
        (token, rest) = rest.split_at(length.max(1));
        Some(token)
    })
}

fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// The same JSON on one line.
pub fn one_line(json: &str) -> Cow<'_, str> {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        Some(_) => Cow::Owned(tokens(json).collect()),
        None => json.into(),
    }
}

/// Whether objects and arrays nest more than `limit` deep.
pub fn is_deeper_than(json: &str, limit: usize) -> bool {
    let mut depth = 0;
    memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(limit).is_some()
        && tokens(json).any(|token| {
            match token {
                "{" | "[" => depth += 1,
                "}" | "]" => depth -= 1,
                _ => {}
            }
            depth > limit
        })
}

/// The JSON as a tree. Unlike `serde_json::from_str`, this takes every text that [`members`] accepts.
pub fn to_value(json: &str) -> Value {
    next_value(&mut tokens(json).filter(|token| !matches!(*token, "," | ":"))).unwrap_or_default()
}

/// `None` at a closing bracket.
fn next_value<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Option<Value> {
    Some(match tokens.next()? {
        "}" | "]" => return None,
        "[" => Value::Array(std::iter::from_fn(|| next_value(tokens)).collect()),
        "{" => {
            let mut object = Map::new();
            while let Some(Value::String(name)) = next_value(tokens) {
                object.insert(name, next_value(tokens)?);
            }
            Value::Object(object)
        }
        "true" => Value::Bool(true),
        "false" => Value::Bool(false),
        "null" => Value::Null,
        string if string.starts_with('"') => Value::String(text_of(string).into_owned()),
        number => Value::Number(number.parse().ok()?),
    })
}
