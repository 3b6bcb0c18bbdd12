//! Makes Kafka clients from the config and from the settings that the promises depend on.

use std::sync::Arc;

use anyhow::Result;
use eventfan_core::{ConfigError, Secret, redact};
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::FutureProducer;
use serde_json::{Map, Value};
use tokio::sync::Notify;

use super::context::Context;
use super::native::set_token;
use super::oauth::Tokens;
use crate::config::KafkaConfig;

pub type Settings = &'static [(&'static str, &'static str)];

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
    // A whole fetch is decompressed at once, and may expand a thousand times.
    ("fetch.max.bytes", "262144"),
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
const FIXED_FOR_PRODUCERS: Settings = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("allow.auto.create.topics", "false"),
];

/// An idempotent producer takes half a second to start. Writing a row twice does no harm, as long as the order is kept.
pub const CONTROL_PRODUCER: Settings = &[
    ("enable.idempotence", "false"),
    ("max.in.flight.requests.per.connection", "1"),
    ("linger.ms", "0"),
];

pub struct Clients {
    properties: Vec<(String, String)>,
    tokens: Option<Arc<Tokens>>,
}

impl Clients {
    /// Checks the settings, and connects to nothing.
    pub fn new(config: &KafkaConfig) -> Result<Self, ConfigError> {
        let mut properties = vec![("bootstrap.servers".to_owned(), config.brokers.join(","))];
        flatten("", &config.properties, &mut properties);
        for (key, value) in &properties {
            check_property(key, value)
                .map_err(|message| ConfigError::new(message).at(key).at("properties"))?;
        }
        let tokens = config
            .oauth
            .as_ref()
            .map(Tokens::new)
            .transpose()
            .map_err(|error| error.at("oauth"))?;
        Ok(Self { properties, tokens })
    }

    /// A consumer that has joined nothing yet. Without a group, it can only ask questions.
    pub fn consumer(
        &self,
        group: Option<&str>,
        overrides: Settings,
    ) -> Result<BaseConsumer<Context>> {
        let is_classic = !self
            .properties
            .iter()
            .any(|(key, value)| key == "group.protocol" && value == "consumer");
        let mut config = self.config(
            &[CONSUMER, if is_classic { CLASSIC_GROUP } else { &[] }],
            FIXED_FOR_CONSUMERS,
        );
        // It is about writing, yet librdkafka refuses a consumer whose fetches are smaller.
        let fetched: u64 = config
            .get("fetch.max.bytes")
            .unwrap_or_default()
            .parse()
            .unwrap_or_default();
        config.set(
            "message.max.bytes",
            fetched.clamp(1000, 1_000_000).to_string(),
        );
        for (key, value) in overrides {
            config.set(*key, *value);
        }
        if let Some(group) = group {
            config.set("group.id", group);
        }
        Ok(config.create_with_context(self.context())?)
    }

    /// A consumer that can be polled without blocking: `has_more` is told when its queue is no longer empty.
    pub fn waking_consumer(
        &self,
        group: &str,
        has_more: &Arc<Notify>,
    ) -> Result<Arc<BaseConsumer<Context>>> {
        self.waking_consumer_with(group, &[], has_more)
    }

    pub(super) fn waking_consumer_with(
        &self,
        group: &str,
        overrides: Settings,
        has_more: &Arc<Notify>,
    ) -> Result<Arc<BaseConsumer<Context>>> {
        let mut consumer = self.consumer(Some(group), overrides)?;
        let has_more = has_more.clone();
        consumer.set_nonempty_callback(move || has_more.notify_one());
        Ok(Arc::new(consumer))
    }

    pub fn producer(&self, overrides: Settings) -> KafkaResult<FutureProducer<Context>> {
        let mut config = self.config(&[PRODUCER], FIXED_FOR_PRODUCERS);
        for (key, value) in overrides {
            config.set(*key, *value);
        }
        config.create_with_context(self.context())
    }

    pub fn admin(&self) -> Result<AdminClient<Context>> {
        let admin: AdminClient<Context> =
            self.config(&[], &[]).create_with_context(self.context())?;
        if let Some(tokens) = &self.tokens {
            set_token(admin.inner(), tokens.current()?)?;
        }
        Ok(admin)
    }

    fn context(&self) -> Context {
        Context::new(self.tokens.clone())
    }

    /// The user's `properties` override the defaults, and `fixed` overrides those.
    fn config(&self, defaults: &[Settings], fixed: Settings) -> ClientConfig {
        let defaults = COMMON
            .iter()
            .chain(defaults.iter().copied().flatten())
            .copied();
        let own = self
            .properties
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (key, value) in defaults.chain(own).chain(fixed.iter().copied()) {
            config.set(key, value);
        }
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
    if ["password", "secret", "key.pem", "jaas"]
        .iter()
        .any(|word| key.contains(word))
    {
        Secret::register(value);
    }
    let conflicts = |(fixed, wanted): &(&str, &str)| *fixed == key && *wanted != value;
    if key == "group.id"
        || FIXED_FOR_CONSUMERS
            .iter()
            .chain(FIXED_FOR_PRODUCERS)
            .any(conflicts)
    {
        return Err("eventfan sets this itself, to keep its guarantees; remove it".into());
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, problem, ..)) => Err(format!(
            "{}; see librdkafka's CONFIGURATION.md",
            redact(&problem)
        )),
        Err(error) => Err(error.to_string()),
    }
}
