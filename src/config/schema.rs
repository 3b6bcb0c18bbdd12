//! The JSON Schemas of a config's tables.

use std::collections::BTreeMap;

use eventfan_core::{Kind, settings};
use eventfan_engine::SinkSettings;
use schemars::JsonSchema;
use serde_json::Value;

use super::deployment::Config;

/// The schema of a sink's table: the keys of its kind, and those that every sink has.
pub fn sink_schema(kind: &Kind) -> Value {
    let common = settings::schema(SinkSettings::json_schema);
    let mut sink = settings::schema(kind.config_schema);
    for (key, setting) in common["properties"].as_object().into_iter().flatten() {
        sink["properties"][key] = setting.clone();
    }
    sink
}

/// The schema of this one config, in which each sink has the keys of the kind that it names.
pub(super) fn schema_of(tree: &Value, kinds: &BTreeMap<&str, Kind>) -> Value {
    let by_kind: BTreeMap<_, _> = kinds
        .iter()
        .map(|(name, kind)| (*name, sink_schema(kind)))
        .collect();
    let mut root = settings::schema(Config::json_schema);
    for (name, table) in tree["sinks"].as_object().into_iter().flatten() {
        if let Some(sink) = table["kind"].as_str().and_then(|kind| by_kind.get(kind)) {
            root["properties"]["sinks"]["properties"][name] = sink.clone();
        }
    }
    root
}
