//! Makes eventfan's own topics, and names the input topics that are missing.

use anyhow::{Result, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use super::{Context, Kafka, TIMEOUT, oauth};

/// The broker's default.
const REPLICATION: TopicReplication = TopicReplication::Fixed(-1);
/// Own records wrap a producer's, so they must be allowed to be larger than any of those.
const MAX_MESSAGE_BYTES: &str = "104857600";

impl Kafka {
    /// Creates the activity and dead-letter topics, unless they exist.
    pub async fn ensure_own_topics(&self) -> Result<()> {
        let own =
            |name, partitions| NewTopic::new(name, partitions, REPLICATION).set("max.message.bytes", MAX_MESSAGE_BYTES);
        for topic in [own(&self.activity_topic, 3), own(&self.dead_topic, 1).set("cleanup.policy", "compact")] {
            if self.inspector()?.partitions_of(topic.name).await?.is_none() {
                self.create(&topic).await?;
            }
        }
        Ok(())
    }

    /// Fails unless every input topic exists.
    pub async fn check_input_topics(&self) -> Result<()> {
        let mut missing = Vec::new();
        for topic in &self.input_topics {
            if self.inspector()?.partitions_of(topic).await?.is_none() {
                missing.push(format!("`{topic}`"));
            }
        }
        match missing.is_empty() {
            true => Ok(()),
            false => bail!("missing input topic {}: create it, or correct `kafka.topics`", missing.join(", ")),
        }
    }

    async fn create(&self, topic: &NewTopic<'_>) -> Result<()> {
        let admin: AdminClient<Context> = self.client_config(&[], &[]).create_with_context(self.context())?;
        if let Some(config) = &self.oauth {
            oauth::log_in(admin.inner(), config)?;
        }
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT)).request_timeout(Some(TIMEOUT));
        match admin.create_topics([topic], &options).await?.pop() {
            Some(Err((name, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                bail!("cannot create the topic `{name}`: {code}; create it beforehand, or name another under [kafka]")
            }
            _ => {}
        }
        // Brokers learn of a new topic a moment after the controller has made it.
        for _ in 0..100 {
            if self.inspector()?.partitions_of(topic.name).await.is_ok_and(|found| found.is_some()) {
                tracing::info!("created the topic {}", topic.name);
                return Ok(());
            }
            tokio::time::sleep(TIMEOUT / 100).await;
        }
        bail!("the topic `{}` was created, but no broker has it yet", topic.name)
    }
}
