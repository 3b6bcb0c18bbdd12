//! The `[kafka]` table.

use eventfan_core::{ConfigError, List, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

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
    /// The compacted topic of parked deliveries, if not `<name>.parked`.
    pub parked_topic: Option<String>,
    /// The compacted topic through which workers share their state, if not `<name>.control`.
    pub control_topic: Option<String>,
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

impl KafkaConfig {
    /// The topic that an input writes to.
    pub fn topic_or_first<'a>(&'a self, topic: Option<&'a String>) -> &'a str {
        topic.unwrap_or(&self.topics[0])
    }

    /// Events that an input wrote to any other topic would never be routed.
    pub(crate) fn check_is_read(&self, topic: Option<&String>) -> Result<(), ConfigError> {
        match topic.filter(|topic| !self.topics.contains(topic)) {
            Some(topic) => Err(ConfigError::new(format_args!(
                "`{topic}` is not among `kafka.topics`"
            ))
            .at("topic")),
            None => Ok(()),
        }
    }
}
