//! `eventfan schema`.

use anyhow::Result;
use eventfan_engine::SinkSettings;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::app::Kinds;
use crate::config::Config;
use crate::invocation::Invocation;
use crate::output::say;

/// Print the config's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eventfan schema > eventfan.schema.json")]
pub struct PrintSchema;

impl PrintSchema {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        Ok(say!("{:#}", schema(&invocation.kinds))?)
    }
}

/// The schema of [`Config`], where each sink has the keys of its kind, and each `with` those of some kind.
pub fn schema(kinds: &Kinds) -> Value {
    let of = |make: fn(&mut SchemaGenerator) -> Schema| {
        // Draft 7 is the one that TOML editors know. With no references, kinds cannot clash over a type's name.
        make(
            &mut SchemaSettings::draft07()
                .with(|settings| settings.inline_subschemas = true)
                .into_generator(),
        )
        .to_value()
    };
    let common = of(SinkSettings::json_schema);
    let sink = |(name, kind): (&&str, &eventfan_core::Kind)| {
        let mut sink = of(kind.config_schema);
        for (key, setting) in common["properties"].as_object().into_iter().flatten() {
            sink["properties"][key] = setting.clone();
        }
        sink["properties"]["kind"]["enum"] = json!([name]);
        sink
    };
    let sinks: Vec<_> = kinds.0.iter().map(sink).collect();
    let withs: Vec<_> = kinds.0.values().map(|kind| of(kind.with_schema)).collect();

    let mut root = of(Config::json_schema);
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["definitions"] = json!({ "with": { "anyOf": withs } });
    let with = json!({ "$ref": "#/definitions/with" });
    let tables = &mut root["properties"];
    tables["sinks"]["additionalProperties"] = json!({ "required": ["kind"], "anyOf": sinks });
    tables["routes"]["items"]["properties"]["with"] = with.clone();
    tables["lookups"]["additionalProperties"]["properties"]["with"] = with;
    root
}
