//! JSON as indented lines, which are easier to read and to compare than escaped strings.

use serde_json::Value;

use crate::output::plain;

/// One line for each scalar and each line of a text. Short values come first.
pub fn outline(value: &Value, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let entry = |label: String, value: &Value| match inline(value) {
        Some(text) => format!("{margin}{label} {text}\n"),
        None => format!("{margin}{label}\n{}", outline(value, indent + 2)),
    };
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(_, value)| inline(value).is_none());
            fields
                .into_iter()
                .map(|(name, value)| entry(format!("{}:", plain(name)), value))
                .collect()
        }
        Value::Array(items) => items.iter().map(|item| entry("-".into(), item)).collect(),
        Value::String(text) => text
            .split('\n')
            .map(|line| format!("{margin}| {}\n", plain(line)))
            .collect(),
        scalar => format!("{margin}{scalar}\n"),
    }
}

fn inline(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if text.contains('\n') => None,
        Value::Array(items) if !items.is_empty() => None,
        Value::Object(fields) if !fields.is_empty() => None,
        other => Some(plain(&other.to_string())),
    }
}
