//! `eventfan schema`.

use anyhow::Result;
use eventfan_core::{Kind, settings};
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::app::Kinds;
use crate::config::{Config, INCLUDABLE, sink_schema};
use crate::invocation::Invocation;
use crate::output::say;

/// Print the config's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eventfan schema > eventfan.schema.json")]
pub struct PrintSchema {
    /// Print the schema of a file that the config includes
    #[arg(long)]
    included: bool,
}

impl PrintSchema {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let mut schema = schema(&invocation.kinds);
        if self.included {
            schema["required"] = json!([]);
            if let Value::Object(keys) = &mut schema["properties"] {
                keys.retain(|key, _| INCLUDABLE.contains(&key.as_str()));
            }
        }
        Ok(say!("{schema:#}")?)
    }
}

/// The schema of [`Config`], where each sink has the keys of its kind, and each `with` those of some kind.
pub fn schema(kinds: &Kinds) -> Value {
    let sink = |(name, kind): (&&str, &Kind)| {
        let mut sink = sink_schema(kind);
        sink["properties"]["kind"]["enum"] = json!([name]);
        sink
    };
    let sinks: Vec<_> = kinds.0.iter().map(sink).collect();
    let withs: Vec<_> = kinds
        .0
        .values()
        .map(|kind| settings::schema(kind.with_schema))
        .collect();

    let mut root = settings::schema(Config::json_schema);
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["definitions"] = json!({ "with": { "anyOf": withs } });
    let with = json!({ "$ref": "#/definitions/with" });
    let tables = &mut root["properties"];
    tables["sinks"]["additionalProperties"] = json!({ "required": ["kind"], "anyOf": sinks });
    tables["routes"]["items"]["properties"]["with"] = with.clone();
    tables["lookups"]["additionalProperties"]["properties"]["with"] = with;

    let mut root = Schema::try_from(root).expect("it is an object");
    RecursiveTransform(allow_reference).transform(&mut root);
    root.to_value()
}

/// Lets a string with a reference stand for a number, a flag or a list of plain values.
fn allow_reference(schema: &mut Schema) {
    let mut types = match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        one => one.cloned().into_iter().collect(),
    };
    let has_tables = schema
        .get("items")
        .is_some_and(|item| item["type"] == "object");
    let is_converted = |ty: &Value| {
        ["integer", "number", "boolean", "array"]
            .iter()
            .any(|name| ty == name)
    };
    if has_tables || !types.iter().any(is_converted) || types.contains(&json!("string")) {
        return;
    }
    types.push("string".into());
    schema.insert("type".into(), types.into());
    schema.insert("pattern".into(), r"\$\{".into());
}
