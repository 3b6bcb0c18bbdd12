//! The sink's table.

use eventfan_core::Period;
use eventfan_core::mask::MaskConfig;
use eventfan_core::store::Fields;
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps events in the store's history.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Audit")]
pub struct Config {
    /// What must reach neither the history, nor the log, nor a token that may only read.
    pub mask: MaskConfig,
    /// Paths to copy into typed fields, for ranges and aggregations in Kibana.
    pub fields: Fields,
    /// How long history is kept, such as `7y`. By default nothing is ever removed.
    pub retain: Option<Period>,
}

/// A route to the audit sink has no settings.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AuditWith")]
pub struct With {}
