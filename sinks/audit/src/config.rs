//! The sink's table.

use eventfan_core::store::Fields;
use eventfan_core::{List, Pattern, Period, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps events in the store's history.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Audit")]
pub struct Config {
    /// What must not reach the history.
    pub mask: Mask,
    /// Paths to copy into typed fields, for ranges and aggregations in Kibana.
    pub fields: Fields,
    /// How long history is kept, such as `7y`. By default nothing is ever removed.
    pub retain: Option<Period>,
}

/// Paths such as `data.user.email`, where `*` is one key and `#` any keys. A path covers all that lies below it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mask {
    /// Paths to leave out.
    pub drop: List<Pattern>,
    /// Paths whose values are replaced by a keyed hash. They can still be searched for.
    pub hash: List<Pattern>,
    /// The key of those hashes: 16 or more random characters.
    pub key: Option<Secret>,
}

/// A route to the audit sink has no settings.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AuditWith")]
pub struct With {}
