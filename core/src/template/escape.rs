//! The ways to [escape](super::Escape) a value.

/// For plain text.
pub fn none(value: &str) -> String {
    value.to_owned()
}

/// For HTML text and attribute values.
pub fn html(value: &str) -> String {
    handlebars::html_escape(value)
}
