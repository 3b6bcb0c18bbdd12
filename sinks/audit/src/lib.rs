//! The audit sink: keeps every event in the store's history.

use eventfan_core::{ConfigError, Delivery, Failure, Setup, Sink, Traits, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;

/// An empty table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// The audit sink.
pub struct Audit;

impl Sink for Audit {
    type Config = Empty;
    type With = Empty;

    fn build(_: Empty, _: &Setup) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn traits(&self) -> Traits {
        Traits { ordered: false, record_keeper: true, ..Traits::default() }
    }

    async fn deliver(&self, _: &Empty, _: &Delivery) -> Verdict {
        Err(Failure::unavailable("the store has no history yet"))
    }
}
