//! Makes, fills and deletes topics.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use crate::events::Feed;
use crate::servers::address;

const PATIENCE: Duration = Duration::from_secs(120);

pub fn client() -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", address(9092))
        .clone()
}

pub struct Topic {
    name: String,
    feed: Feed,
    producer: ThreadedProducer<DefaultProducerContext>,
}

impl Topic {
    pub async fn create(name: &str, feed: Feed) -> Result<Self> {
        let admin: AdminClient<DefaultClientContext> = client().create()?;
        let topic = NewTopic::new(name, feed.partitions as i32, TopicReplication::Fixed(1));
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        for created in admin
            .create_topics([&topic], &options)
            .await
            .context("is Kafka running?")?
        {
            created.map_err(|(name, code)| anyhow!("cannot create {name}: {code}"))?;
        }
        // Batches of 16 KB are the default of Kafka's Java producer, and so what most topics hold.
        let producer = client()
            .set("enable.idempotence", "true")
            .set("linger.ms", "0")
            .set("batch.size", "16384")
            .set(
                "compression.type",
                if feed.is_zstd_over_tls {
                    "zstd"
                } else {
                    "none"
                },
            )
            .set("queue.buffering.max.kbytes", "65536")
            .create()?;
        Ok(Self {
            name: name.into(),
            feed,
            producer,
        })
    }

    /// Queues one event, which leaves at once.
    pub fn send(&self, number: u64) -> Result<()> {
        let event = self.feed.record(number);
        let mut record = BaseRecord::to(&self.name)
            .partition(event.partition)
            .key(&event.key)
            .headers(event.headers)
            .payload(&event.value);
        loop {
            match self.producer.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                    record = unsent
                }
                sent => return sent.map_err(|(error, _)| error.into()),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Returns when Kafka has the events.
    pub fn fill(&self, mut numbers: impl Iterator<Item = u64>) -> Result<()> {
        numbers.try_for_each(|number| self.send(number))?;
        Ok(self.producer.flush(PATIENCE)?)
    }
}

pub async fn delete_topics(prefix: &str) -> Result<()> {
    let admin: AdminClient<DefaultClientContext> = client().create()?;
    let metadata = admin.inner().fetch_metadata(None, PATIENCE)?;
    let names: Vec<_> = metadata
        .topics()
        .iter()
        .map(|topic| topic.name())
        .filter(|n| n.starts_with(prefix))
        .collect();
    if !names.is_empty() {
        admin.delete_topics(&names, &AdminOptions::new()).await?;
    }
    Ok(())
}
