//! The hash by which workers tell whether they run the same config.

use eventfan_core::{Condition, DeliveryId, List, Pattern};
use eventfan_engine::SinkSettings;
use serde_json::{Map, Value, json};

use crate::config::Config;

/// The values of keys that hold one of these words are left out, so rotating them makes no new generation.
const SECRETS: [&str; 5] = ["password", "secret", "token", "key", "authorization"];

/// `written` is the config's tree, with its references unresolved.
///
/// What decides a record's deliveries counts with its references filled in. A sink's own keys count as written, since
/// their references are mostly secrets, and may differ between hosts.
pub fn generation_of(config: &Config, written: &Value) -> String {
    let texts = |types: &List<Pattern>| Vec::from_iter(types.iter().map(ToString::to_string));
    let routes = config.routes.iter().map(|route| {
        let when = route.when.as_ref().map(Condition::source);
        json!([
            route.name,
            texts(&route.types),
            when,
            route.to.to_vec(),
            route.with
        ])
    });
    let cases = config.cases.iter();
    let cases = cases.map(|case| json!([texts(&case.types), case.key.source()]));
    let common_keys = config.sinks.values().map(|table| {
        let values = SinkSettings::KEYS.map(|key| table.get(key));
        json!(values)
    });
    let mut all = json!({
        "topics": config.kafka.topics.to_vec(),
        "routes": Vec::from_iter(routes),
        "cases": Vec::from_iter(cases),
        "common_keys": Vec::from_iter(common_keys),
        "sinks": without_secrets(&written["sinks"]),
        "lookups": written["lookups"],
    });
    all.sort_all_objects();
    format!("{:.12}", DeliveryId::hash(&[&all.to_string()]).to_string())
}

fn without_secrets(value: &Value) -> Value {
    let Some(table) = value.as_object() else {
        return value.clone();
    };
    let is_secret = |key: &str, value: &Value| {
        value.is_string() && SECRETS.iter().any(|word| key.to_lowercase().contains(word))
    };
    let kept = table.iter().filter(|(key, value)| !is_secret(key, value));
    Map::from_iter(kept.map(|(key, value)| (key.clone(), without_secrets(value)))).into()
}
