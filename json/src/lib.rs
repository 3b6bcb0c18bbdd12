//! Reads JSON in place, so that digits, key order and odd keys survive. It is no part of eventfan's public API.
//!
//! [`Object`], [`members`], [`validate`], [`is_valid`] and [`depth`] check their input. Everything else gives a right
//! answer only for text that is JSON.

mod object;
mod scan;
mod strings;

use std::borrow::Cow;

use serde_json::{Map, Value};

use self::object::fault_in;
pub use self::object::{Detail, Member, Node, Object};
use self::scan::Scanner;
pub use self::scan::{Kind, Token};
use self::strings::unescape;
pub use self::strings::{push_quoted, push_start};

/// The members of a JSON object, in order.
pub fn members(text: &str) -> serde_json::Result<Vec<Member<'_>>> {
    Ok(Object::read(text, Detail::Members)?.members)
}

/// Checks that the text is one JSON value.
pub fn validate(text: &str) -> serde_json::Result<()> {
    if is_valid(text) {
        Ok(())
    } else {
        Err(fault_in(text))
    }
}

/// Whether the text is one JSON value.
pub fn is_valid(text: &str) -> bool {
    depth(text).is_some()
}

/// How deep objects and arrays nest, if the text is one JSON value.
pub fn depth(text: &str) -> Option<usize> {
    let mut scanner = Scanner::new(text.as_bytes());
    scanner.value(Token::default(), &mut ())?;
    scanner.peek().is_none().then_some(scanner.deepest)
}

/// The value of the member called `name`; the last one, if there are several.
pub fn member<'a>(members: &[Member<'a>], name: &str) -> Option<&'a str> {
    members
        .iter()
        .rev()
        .find(|(key, _)| key == name)
        .map(|(_, value)| *value)
}

/// A string's content, or any other value as it is written. Half a surrogate pair reads as three U+FFFD.
#[inline]
pub fn text_of(value: &str) -> Cow<'_, str> {
    match without_quotes(value) {
        plain
            if plain.len() == value.len()
                || !plain
                    .bytes()
                    .fold(false, |found, byte| found | (byte == b'\\')) =>
        {
            plain.into()
        }
        escaped => unescape(escaped).into(),
    }
}

#[inline]
fn without_quotes(value: &str) -> &str {
    value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(value)
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string is always JSON")
}

/// An object of these strings, and of one more member whose value is JSON text.
pub fn object_of<'a>(
    strings: impl IntoIterator<Item = (&'a str, &'a str)>,
    last: Option<(&str, &str)>,
) -> String {
    let mut text = Vec::with_capacity(last.map_or(0, |(_, value)| value.len()) + 512);
    let push_name = |text: &mut Vec<u8>, name: &str| {
        if text.len() > 1 {
            text.push(b',');
        }
        push_quoted(text, name);
        text.push(b':');
    };
    text.push(b'{');
    for (name, value) in strings {
        push_name(&mut text, name);
        push_quoted(&mut text, value);
    }
    if let Some((name, value)) = last {
        push_name(&mut text, name);
        text.extend_from_slice(value.as_bytes());
    }
    text.push(b'}');
    String::from_utf8(text).expect("only whole texts were added")
}

/// Splits JSON into brackets, commas, colons and scalars, each as it is written. Strings keep their quotes.
#[inline]
pub fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let mut scanner = Scanner::new(json.as_bytes());
    std::iter::from_fn(move || {
        json.get(scanner.passed(|scanner| match scanner.peek()? {
            mark @ (b'{' | b'}' | b'[' | b']' | b',' | b':') => scanner.take(mark),
            first => scanner.scalar(first).map(drop),
        })?)
    })
}

/// The members that an object begins with, up to the first that is an object or array. The rest is not checked.
#[inline]
pub fn leading_members(text: &[u8]) -> impl Iterator<Item = (Token, Token)> {
    let mut scanner = Scanner::new(text);
    let mut before = b'{';
    std::iter::from_fn(move || {
        scanner.take(std::mem::replace(&mut before, b','))?;
        let name = scanner.key()?;
        let first = scanner.peek()?;
        Some((name, scanner.scalar(first)?))
    })
}

/// The same JSON on one line. Any other text gets spaces for its line breaks.
pub fn one_line(json: &str) -> Cow<'_, str> {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        Some(_) if is_valid(json) => Cow::Owned(tokens(json).collect()),
        Some(_) => json.replace(['\n', '\r'], " ").into(),
        None => json.into(),
    }
}

/// The JSON as a tree. Unlike `serde_json::from_str`, this takes every text that [`members`] accepts.
pub fn to_value(json: &str) -> Value {
    next_value(&mut tokens(json).filter(|token| !matches!(*token, "," | ":"))).unwrap_or_default()
}

/// About how many bytes [`to_value`] would take. For a list of small objects, that is 80 times their text.
pub fn tree_size(json: &str) -> usize {
    // A map allocates room for eleven members at once, and a list may have twice the room that it needs.
    const MAP: usize = 11 * (size_of::<String>() + size_of::<Value>());
    const VALUE: usize = 2 * size_of::<Value>();
    let size_of_token = |token: &str| match token {
        "," | ":" | "}" | "]" => 0,
        "{" => VALUE + MAP,
        scalar_or_list => VALUE + scalar_or_list.len(),
    };
    tokens(json).map(size_of_token).sum()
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
