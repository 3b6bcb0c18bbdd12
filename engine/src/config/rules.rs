//! Routes, cases and lookups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use eventfan_core::{Condition, List, Pattern, Period, Template};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// What decides each event's deliveries.
pub struct Rules<'a> {
    pub routes: &'a [RouteConfig],
    pub cases: &'a [CaseConfig],
    pub lookups: &'a BTreeMap<String, LookupConfig>,
    /// The sinks that the config pauses, by name.
    pub paused: BTreeSet<String>,
    /// A hash of the config, by which workers tell whether they run the same one.
    pub generation: String,
}

/// What some types of event are about.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CaseConfig {
    /// The event types.
    #[serde(rename = "type")]
    pub types: List<Pattern>,
    /// The case's name, such as `contract/{{data.contractId}}`.
    pub key: Template,
}

/// A call whose reply is `lookups.<name>`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupConfig {
    /// The sink to call.
    pub call: String,
    /// What to call it with.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// How long a reply is reused.
    #[serde(default = "default_cache")]
    pub cache: Period,
}

/// Sends some events to some sinks.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteConfig {
    /// What receipts, dead letters and metrics call this route, if not its first pattern.
    pub name: Option<String>,
    /// The event types: dot-separated words, where `*` is one word and `#` is any number.
    #[serde(rename = "type")]
    pub types: List<Pattern>,
    /// A CEL condition over the attributes and `data`.
    pub when: Option<Condition>,
    /// The sinks.
    pub to: List<String>,
    /// What each sink does with the event. The keys depend on its kind.
    #[serde(default)]
    pub with: Map<String, Value>,
}

impl RouteConfig {
    /// Its name, or else its first pattern.
    pub(crate) fn label(&self) -> Option<String> {
        self.types
            .first()
            .map(|pattern| self.name.clone().unwrap_or_else(|| pattern.to_string()))
    }
}

fn default_cache() -> Period {
    Period(Duration::from_secs(60))
}
