//! The config file's tables.

mod references;
mod sink;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use eventfan_core::{Condition, ConfigError, List, Pattern, Period, Secret, Template};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use self::references::resolve_with;
pub use self::sink::{Rate, SinkSettings, Start};
pub use self::source::{LoadError, Source};
use crate::decode::Outbox;
pub use crate::inputs::{InputConfig, InputKind};

/// An eventfan deployment.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The prefix of consumer groups, own topics and indices: lower-case letters, digits, `-` and `_`.
    #[serde(default = "default_name")]
    pub name: String,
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
    /// Destinations by name. Each has [`SinkSettings`] and the keys of its kind.
    #[serde(default)]
    pub sinks: BTreeMap<String, Map<String, Value>>,
    /// Which events go where. Every matching route fires.
    #[serde(default)]
    pub routes: Vec<RouteConfig>,
}

/// The Kafka cluster.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// Bootstrap servers, as `host:port`.
    pub brokers: List<String>,
    /// The topics to read. They are never created.
    pub topics: List<String>,
    /// Any librdkafka setting, such as `"security.protocol" = "SASL_SSL"`.
    #[serde(default)]
    pub properties: Map<String, Value>,
    /// Where tokens come from, for the SASL mechanism OAUTHBEARER.
    pub oauth: Option<KafkaOAuth>,
    /// The topic of receipts and approval events, if not `<name>.activity`.
    pub activity_topic: Option<String>,
    /// The compacted topic of dead letters, if not `<name>.dead`.
    pub dead_topic: Option<String>,
}

/// An OAuth2 client that uses the client credentials grant.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOAuth {
    /// The token endpoint.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scope to ask for.
    pub scope: Option<String>,
}

/// The HTTP server.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    /// The address to listen on, if not `127.0.0.1:8080`.
    pub listen: Option<SocketAddr>,
    /// The base of links and callbacks, if not the address listened on.
    pub public_url: Option<String>,
    /// The topic that `POST /events` writes to, if not the first of `kafka.topics`.
    pub topic: Option<String>,
    /// How long the status and replies of a `POST /events` are kept, if not `24h`.
    pub keep_requests: Option<Period>,
    /// Who may use the API and console, by name.
    #[serde(default)]
    pub tokens: BTreeMap<String, TokenConfig>,
}

/// A caller of the API or console.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    /// The bearer token.
    pub token: Secret,
    /// What it allows.
    pub can: List<Right>,
    /// The address and any user names of its holder, as approvals know them. The default is the token's name.
    #[serde(default)]
    pub person: List<String>,
}

/// What a token allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// See status, history, approvals and dead letters.
    Read,
    /// Send events.
    Publish,
    /// Answer the approvals in which the token's person is asked.
    Decide,
    /// Decide an approval past its steps, with a reason.
    Overrule,
    /// Replay and drop dead letters.
    Operate,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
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

impl Config {
    /// The topic of receipts, approval events and sink health.
    pub fn activity_topic(&self) -> String {
        self.kafka.activity_topic.clone().unwrap_or_else(|| format!("{}.activity", self.name))
    }

    /// The topic of dead letters.
    pub fn dead_topic(&self) -> String {
        self.kafka.dead_topic.clone().unwrap_or_else(|| format!("{}.dead", self.name))
    }

    /// A sink's consumer group.
    pub fn group(&self, sink: &str) -> String {
        format!("{}.{sink}", self.name)
    }

    fn check(&self) -> Result<(), ConfigError> {
        let fault = |message: &str| Err(ConfigError::new(message));
        let is_word =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_word(&self.name) || self.name.starts_with(['-', '_']) || self.name != self.name.to_lowercase() {
            return fault("use lower-case letters, digits, `-` and `_`").map_err(|error| error.at("name"));
        }
        if let Some(name) = self.sinks.keys().find(|name| !is_word(name)) {
            return fault("name a sink with letters, digits, `-` and `_`").map_err(|error| error.at(name).at("sinks"));
        }
        let own = [self.activity_topic(), self.dead_topic()];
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
        self.server.check(&self.kafka).map_err(|error| error.at("server"))?;
        match self.cases.iter().position(|case| case.key.uses_lookups()) {
            Some(index) => Err(ConfigError::new("a case's key cannot use lookups").at("key").at(index).at("cases")),
            None => Ok(()),
        }
    }
}

impl KafkaConfig {
    /// Events that an input wrote to any other topic would never be routed.
    pub(crate) fn check_is_read(&self, topic: Option<&String>) -> Result<(), ConfigError> {
        match topic.filter(|topic| !self.topics.contains(topic)) {
            Some(topic) => Err(ConfigError::new(format_args!("`{topic}` is not among `kafka.topics`")).at("topic")),
            None => Ok(()),
        }
    }
}

impl RouteConfig {
    /// Its name, or else its first pattern.
    pub(crate) fn label(&self) -> Option<String> {
        self.types.first().map(|pattern| self.name.clone().unwrap_or_else(|| pattern.to_string()))
    }
}

impl ServerConfig {
    /// The address to listen on.
    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or(([127, 0, 0, 1], 8080).into())
    }

    pub(crate) fn base_url(&self, listening: SocketAddr) -> String {
        self.public_url.as_ref().map_or_else(|| format!("http://{listening}"), |url| url.trim_end_matches('/').into())
    }

    pub(crate) fn retention(&self) -> Duration {
        self.keep_requests.map_or(Duration::from_secs(24 * 3600), |Period(period)| period)
    }

    fn check(&self, kafka: &KafkaConfig) -> Result<(), ConfigError> {
        let is_web_address =
            |url: &String| url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        if !self.public_url.iter().all(is_web_address) {
            return Err(ConfigError::new("write it like https://eventfan.example.com").at("public_url"));
        }
        let mut holders = BTreeMap::new();
        for (name, TokenConfig { token, can, person }) in &self.tokens {
            if can.contains(&Right::Overrule) && person.is_empty() {
                let problem = "a token that can `overrule` needs the key `person`: every address and user name of its holder, so that they cannot overrule their own request";
                return Err(ConfigError::new(problem).at(name).at("tokens"));
            }
            let token = token.expose().trim();
            let problem = match holders.insert(token, name) {
                _ if token.is_empty() => "the token is empty".into(),
                _ if !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                    "write the token in printable ASCII".into()
                }
                Some(other) => format!("`{other}` has the same token, so the two cannot be told apart"),
                None => continue,
            };
            return Err(ConfigError::new(problem).at("token").at(name).at("tokens"));
        }
        kafka.check_is_read(self.topic.as_ref())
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

fn default_cache() -> Period {
    Period(Duration::from_secs(60))
}
