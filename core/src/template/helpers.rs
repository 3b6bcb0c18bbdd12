//! The helpers that users can call in templates.

use handlebars::Handlebars;

/// Handlebars' own helpers, less `log`, which would put an event's data into the log.
pub const NAMES: &[&str] =
    &["if", "unless", "each", "with", "lookup", "raw", "eq", "ne", "gt", "gte", "lt", "lte", "and", "or", "not", "len"];

pub fn register(registry: &mut Handlebars<'static>) {
    registry.unregister_helper("log");
}
