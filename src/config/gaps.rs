//! What a config lacks when it was loaded without some of its variables.

use std::collections::BTreeMap;

/// The only key of a `with` table that could not be filled in. Its value is the cause.
pub const UNSET_WITH: &str = "(unset)";

/// The parts that must refuse to work. Each cause names a key and its variable or file.
#[derive(Debug, Clone, Default)]
pub struct Gaps {
    /// Whether any reference has no value.
    pub has_any: bool,
    pub store: Option<String>,
    pub sinks: BTreeMap<String, SinkGap>,
}

/// Why a sink must not be called.
#[derive(Debug, Clone)]
pub struct SinkGap {
    pub cause: String,
    /// Whether it can still show what it would send.
    pub can_preview: bool,
}
