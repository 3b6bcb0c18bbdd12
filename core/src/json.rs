//! Reads JSON in place, so that digits, key order and odd keys survive.
//!
//! [`members`] validates its input. Everything else gives a right answer only for text that is JSON.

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
#[inline]
pub fn text_of(value: &str) -> Cow<'_, str> {
    match without_quotes(value) {
        plain if plain.len() == value.len() || !plain.as_bytes().contains(&b'\\') => plain.into(),
        _ => unescape(value).into(),
    }
}

/// [`text_of`] a value that is known to have no backslash.
#[inline]
pub fn without_quotes(value: &str) -> &str {
    value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value)
}

fn unescape(string: &str) -> String {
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

    serde_json::Deserializer::from_str(string)
        .deserialize_bytes(Lossy)
        .unwrap_or_else(|_| without_quotes(string).into())
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string is always JSON")
}

/// Splits JSON into brackets, commas, colons and scalars, each as it is written. Strings keep their quotes.
#[inline]
pub fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        while *bytes.get(at)? <= b' ' {
            at += 1;
        }
        let start = at;
        at = match bytes[at] {
            b'"' => end_of_string(bytes, at + 1),
            b'{' | b'}' | b'[' | b']' | b',' | b':' => at + 1,
            _ => (at..bytes.len()).find(|at| matches!(bytes[*at], b',' | b'}' | b']' | ..=b' ')).unwrap_or(bytes.len()),
        };
        json.get(start..at)
    })
}

/// Looks at eight bytes at a time. Most strings are so short that calling `memchr` would cost more than the search.
#[inline]
fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let marks = |word: u64, byte: u8| {
        let zeroed = word ^ (ONES * u64::from(byte));
        zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
    };
    while at < bytes.len() {
        if let Some(word) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
            let found = marks(word, b'"') | marks(word, b'\\');
            at += found.trailing_zeros() as usize / 8;
            if found == 0 {
                continue;
            }
        }
        match bytes[at] {
            b'"' => return at + 1,
            byte => at += 1 + usize::from(byte == b'\\'),
        }
    }
    bytes.len()
}

/// The members that an object begins with, up to the first that is an object or array. Nothing is validated.
pub fn leading_members(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut tokens = tokens(text);
    let mut expected = "{";
    std::iter::from_fn(move || {
        let (before, name, colon, value) = (tokens.next()?, tokens.next()?, tokens.next()?, tokens.next()?);
        let is_member = before == std::mem::replace(&mut expected, ",") && colon == ":" && !matches!(value, "{" | "[");
        is_member.then(|| (without_quotes(name), value))
    })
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
