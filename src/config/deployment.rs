//! The top of the config file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use eventfan_core::{ConfigError, List, Period};
use eventfan_decode::Outbox;
use eventfan_engine::{CaseConfig, LookupConfig, RouteConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::gaps::Gaps;
use super::inputs::InputConfig;
use super::kafka::KafkaConfig;
use super::server::ServerConfig;

/// An eventfan deployment.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The prefix of consumer groups, own topics and indices: lower-case letters, digits, `-` and `_`.
    #[serde(default = "default_name")]
    pub name: String,
    /// Files with more sinks, routes, cases and lookups, such as `teams/*.toml`, relative to this file.
    // Those are merged in before this is read. The key is here for the schema and for hints.
    #[serde(default, rename = "include")]
    _include: List<String>,
    /// The folder of email templates, relative to this file.
    #[serde(default = "default_templates")]
    pub templates: PathBuf,
    /// How long deliveries that are under way get to finish, at a stop or rebalance.
    #[serde(default = "default_drain_for")]
    pub drain_for: Period,
    /// Where events come from.
    pub kafka: KafkaConfig,
    /// Where the history and approvals are kept. Without it, in an SQLite file beside this one.
    #[serde(default)]
    pub store: eventfan_store::Config,
    /// The HTTP server.
    #[serde(default)]
    pub server: ServerConfig,
    /// RabbitMQ queues to read into the stream, by name.
    #[serde(default)]
    pub inputs: BTreeMap<String, InputConfig>,
    /// The columns of outbox tables other than Apiman's.
    #[serde(default)]
    pub outbox: List<Outbox>,
    /// What events are about: their order, their approval, their history. The first match counts.
    #[serde(default)]
    pub cases: Vec<CaseConfig>,
    /// Named calls whose replies templates and conditions can use.
    #[serde(default)]
    pub lookups: BTreeMap<String, LookupConfig>,
    /// Destinations by name. Each has the keys of every sink, and the keys of its kind.
    #[serde(default)]
    pub sinks: BTreeMap<String, Map<String, Value>>,
    /// Which events go where. Every matching route fires.
    #[serde(default)]
    pub routes: Vec<RouteConfig>,
    /// What a command that needs only a part of the config has done without.
    #[serde(skip)]
    pub gaps: Gaps,
}

impl Config {
    /// The topic of receipts, approval events and sink health.
    pub fn activity_topic(&self) -> String {
        self.kafka
            .activity_topic
            .clone()
            .unwrap_or_else(|| format!("{}.activity", self.name))
    }

    /// The topic of dead letters.
    pub fn dead_topic(&self) -> String {
        self.kafka
            .dead_topic
            .clone()
            .unwrap_or_else(|| format!("{}.dead", self.name))
    }

    /// The topic of parked deliveries.
    pub fn parked_topic(&self) -> String {
        self.kafka
            .parked_topic
            .clone()
            .unwrap_or_else(|| format!("{}.parked", self.name))
    }

    /// The topic through which workers share their state.
    pub fn control_topic(&self) -> String {
        self.kafka
            .control_topic
            .clone()
            .unwrap_or_else(|| format!("{}.control", self.name))
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let fault = |message: &str| Err(ConfigError::new(message));
        let is_word = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if !is_word(&self.name)
            || self.name.starts_with(['-', '_'])
            || self.name != self.name.to_lowercase()
        {
            return fault("use lower-case letters, digits, `-` and `_`")
                .map_err(|error| error.at("name"));
        }
        if let Some(name) = self.sinks.keys().find(|name| !is_word(name)) {
            return fault("name a sink with letters, digits, `-` and `_`")
                .map_err(|error| error.at(name).at("sinks"));
        }
        let mut ids = BTreeMap::new();
        for (name, table) in &self.sinks {
            let text_of = |key| table.get(key).and_then(Value::as_str);
            let at = |key, message: String| ConfigError::new(message).at(key).at(name).at("sinks");
            if text_of("group").is_some_and(|group| !is_word(group)) {
                let message = "name a group with letters, digits, `-` and `_`";
                return Err(at("group", message.into()));
            }
            let Some(was) = text_of("was").filter(|was| was != name) else {
                continue;
            };
            if !is_word(was) {
                return Err(at("was", "give the name that the sink first had".into()));
            }
            let namesake = self.sinks.get_key_value(was).map(|(other, _)| other);
            if let Some(other) = namesake.or(ids.insert(was, name)) {
                let message = format!("the sink `{other}` has the position of `{was}` already");
                return Err(at("was", message));
            }
        }
        let own = [
            self.activity_topic(),
            self.dead_topic(),
            self.parked_topic(),
            self.control_topic(),
        ];
        if own[..3].contains(&own[3]) {
            return fault("the control table needs a topic of its own")
                .map_err(|error| error.at("control_topic").at("kafka"));
        }
        if own[..2].contains(&own[2]) {
            return fault("parked deliveries need a topic of their own")
                .map_err(|error| error.at("parked_topic").at("kafka"));
        }
        match &self.kafka.topics[..] {
            [] => fault("name at least one topic"),
            topics if topics.iter().any(|topic| own.contains(topic)) => fault(
                "this is one of eventfan's own topics; route activity with a pattern that starts with `eventfan.`",
            ),
            topics if topics.iter().any(|topic| !is_word(&topic.replace('.', "_"))) => {
                fault("give each topic by its exact name, as its own item of a list")
            }
            _ => Ok(()),
        }
        .map_err(|error| error.at("topics").at("kafka"))?;
        self.server
            .check(&self.kafka)
            .map_err(|error| error.at("server"))?;
        match self.cases.iter().position(|case| case.key.uses_lookups()) {
            Some(index) => Err(ConfigError::new("a case's key cannot use lookups")
                .at("key")
                .at(index)
                .at("cases")),
            None => Ok(()),
        }
    }
}

fn default_name() -> String {
    "eventfan".into()
}

fn default_templates() -> PathBuf {
    "templates".into()
}

fn default_drain_for() -> Period {
    Period(Duration::from_secs(20))
}
