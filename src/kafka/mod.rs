//! Kafka clients, set up once from the config.

mod closer;
mod context;
mod native;
mod oauth;
mod offsets;
mod producer;
mod reader;
mod topics;
mod truncation;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use eventfan_core::{ConfigError, Secret, redact};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::FutureProducer;
use serde_json::{Map, Value};

pub use self::context::{Context, Rebalance};
pub use self::native::{leader_epoch_of, set_leader_epoch_at};
use self::oauth::Tokens;
pub use self::offsets::{Bounds, Commit, Edge, Inspector, Offsets, Partition};
pub use self::producer::{Outgoing, is_too_large};
pub use self::reader::{Reader, position_of, record_of};
pub use self::truncation::ReadSoFar;
use crate::config::Config;

/// How long a question to the broker may take.
const TIMEOUT: Duration = Duration::from_secs(10);

type Settings = &'static [(&'static str, &'static str)];

/// Defaults that `properties` can override.
const COMMON: Settings = &[
    ("client.id", "eventfan"),
    ("ssl.ca.location", "probe"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
];
const CONSUMER: Settings = &[
    // A backlog waits in Kafka, not here.
    ("queued.max.messages.kbytes", "1024"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "250"),
    // The broker sends its first batch whole, whatever `fetch.max.bytes` says.
    ("receive.message.max.bytes", "209715200"),
];
/// For the classic group protocol alone: under the newer one, the broker decides these.
const CLASSIC_GROUP: Settings = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
];
const PRODUCER: Settings = &[
    ("compression.type", "lz4"),
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "30000"),
    ("message.max.bytes", "104857600"),
    ("queue.buffering.max.kbytes", "131072"),
];

/// The promises depend on these, so `properties` cannot set them.
const FIXED_FOR_CONSUMERS: Settings = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("allow.auto.create.topics", "false"),
    ("isolation.level", "read_committed"),
];
const FIXED_FOR_PRODUCERS: Settings =
    &[("acks", "all"), ("enable.idempotence", "true"), ("allow.auto.create.topics", "false")];

pub struct Kafka {
    pub activity_topic: String,
    pub dead_topic: String,
    input_topics: Vec<String>,
    reader_group: String,
    properties: Vec<(String, String)>,
    oauth: Option<Arc<Tokens>>,
    /// Made on first use.
    producer: Mutex<Option<Arc<FutureProducer<Context>>>>,
    inspector: OnceLock<Inspector>,
}

impl Kafka {
    /// Checks the settings, and connects to nothing.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let mut properties = vec![("bootstrap.servers".to_owned(), config.kafka.brokers.join(","))];
        flatten("", &config.kafka.properties, &mut properties);
        for (key, value) in &properties {
            check_property(key, value).map_err(|message| ConfigError::new(message).at(key).at("properties"))?;
        }
        Ok(Self {
            activity_topic: config.activity_topic(),
            dead_topic: config.dead_topic(),
            input_topics: config.kafka.topics.to_vec(),
            reader_group: config.group("_reader"),
            properties,
            oauth: config.kafka.oauth.as_ref().map(Tokens::new).transpose().map_err(|error| error.at("oauth"))?,
            producer: Mutex::default(),
            inspector: OnceLock::new(),
        })
    }

    /// A consumer that has joined nothing yet. Without a group, it can only ask questions.
    pub fn consumer(&self, group: Option<&str>) -> Result<BaseConsumer<Context>> {
        self.consumer_with(group, &[])
    }

    fn consumer_with(&self, group: Option<&str>, overrides: Settings) -> Result<BaseConsumer<Context>> {
        let is_classic = !self.properties.iter().any(|(key, value)| key == "group.protocol" && value == "consumer");
        let mut config =
            self.client_config(&[CONSUMER, if is_classic { CLASSIC_GROUP } else { &[] }], FIXED_FOR_CONSUMERS);
        // It is about writing, yet librdkafka refuses a consumer whose fetches are smaller.
        let fetched: u64 = config.get("fetch.max.bytes").unwrap_or_default().parse().unwrap_or_default();
        config.set("message.max.bytes", fetched.clamp(1000, 1_000_000).to_string());
        for (key, value) in overrides {
            config.set(*key, *value);
        }
        if let Some(group) = group {
            config.set("group.id", group);
        }
        Ok(config.create_with_context(self.context())?)
    }

    fn context(&self) -> Context {
        Context::new(self.oauth.clone())
    }

    fn client_config(&self, defaults: &[Settings], fixed: Settings) -> ClientConfig {
        let defaults = COMMON.iter().chain(defaults.iter().copied().flatten()).copied();
        let own = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config: ClientConfig =
            defaults.chain(own).chain(fixed.iter().copied()).map(|(key, value)| (key.into(), value.into())).collect();
        config.set_log_level(rdkafka::config::RDKafkaLogLevel::Debug);
        config
    }
}

/// TOML reads an unquoted `security.protocol` as a table inside a table.
fn flatten(prefix: &str, table: &Map<String, Value>, properties: &mut Vec<(String, String)>) {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        match value {
            Value::Object(inner) => flatten(&format!("{key}."), inner, properties),
            Value::String(text) => properties.push((key, text.clone())),
            other => properties.push((key, other.to_string())),
        }
    }
}

fn check_property(key: &str, value: &str) -> Result<(), String> {
    if ["password", "secret", "key.pem", "jaas"].iter().any(|word| key.contains(word)) {
        drop(Secret::from(value.to_owned()));
    }
    let conflicts = |(fixed, wanted): &(&str, &str)| *fixed == key && *wanted != value;
    if key == "group.id" || FIXED_FOR_CONSUMERS.iter().chain(FIXED_FOR_PRODUCERS).any(conflicts) {
        return Err("eventfan sets this itself, to keep its guarantees; remove it".into());
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, problem, ..)) => {
            Err(format!("{}; see librdkafka's CONFIGURATION.md", redact(&problem)))
        }
        Err(error) => Err(error.to_string()),
    }
}
