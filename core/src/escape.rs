//! The ways to escape a value.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// Makes a value safe for the place that a template's text goes to.
pub type Escape = fn(&str) -> String;

/// For plain text.
pub fn none(value: &str) -> String {
    value.to_owned()
}

/// For HTML or XML text and attribute values.
pub fn html(value: &str) -> String {
    handlebars::html_escape(value)
}

/// For the inside of a JSON string.
pub fn json(value: &str) -> String {
    let quoted = eventfan_json::quote(value);
    quoted[1..quoted.len() - 1].to_owned()
}

/// For one segment of a URL's path, or one value of its query.
pub fn url(value: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(value, RESERVED).to_string()
}

/// For an HTTP header: percent-encodes all that is not printable ASCII.
pub fn header(value: &str) -> String {
    utf8_percent_encode(value, CONTROLS).to_string()
}

/// For Slack, where `<...>` is a mention or a link.
pub fn slack(value: &str) -> String {
    value
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// How a value may look in a request, or in a receiver's echo of it.
pub fn spellings(value: &str) -> [String; 5] {
    let in_form = url(value)
        .replace("%20", "+")
        .replace("%2A", "*")
        .replace('~', "%7E");
    [none(value), json(value), html(value), url(value), in_form]
}

/// Escapes every string in a value.
pub(crate) fn within(value: &Value, escape: Escape) -> Value {
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.iter().map(|item| within(item, escape)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), within(field, escape)))
            .collect(),
        other => other.clone(),
    }
}
