//! Reads what is new in a topic whenever it is asked to, and holds no client in between.

use anyhow::Result;
use eventfan_core::Position;
use eventfan_decode::Record;
use eventfan_engine::{Offsets, Partition};

use super::cluster::Kafka;

pub struct Tail {
    topic: String,
    /// The next offset to read, on each partition of which something has been.
    next: Offsets,
}

impl Tail {
    pub fn from_start(topic: &str) -> Self {
        Self {
            topic: topic.into(),
            next: Offsets::new(),
        }
    }

    pub async fn from_end(kafka: &Kafka, topic: &str) -> Result<Self> {
        Ok(Self {
            next: kafka.ends_of(&[topic.into()]).await?,
            ..Self::from_start(topic)
        })
    }

    /// Whether the topic has been made anew, so that what was read of it no longer counts.
    pub async fn is_outdated(&self, kafka: &Kafka) -> Result<bool> {
        let ends = kafka.ends_of(std::slice::from_ref(&self.topic)).await?;
        Ok(self
            .next
            .iter()
            .any(|(partition, next)| ends.get(partition).is_none_or(|end| end < next)))
    }

    /// Reads up to where the topic ends now. If it fails or is cancelled, the next call goes on after the last record.
    pub async fn catch_up(
        &mut self,
        kafka: &Kafka,
        mut read: impl FnMut(&Record, &Position) -> Result<()>,
    ) -> Result<()> {
        let inspector = kafka.inspector()?;
        let partitions = inspector
            .partitions(std::slice::from_ref(&self.topic))
            .await?;
        let mut ranges = Vec::new();
        for (partition, bounds) in inspector.bounds(&partitions).await? {
            let next = self
                .next
                .get(&partition)
                .filter(|next| (bounds.start..=bounds.end).contains(next));
            let start = next.copied().unwrap_or(bounds.start);
            ranges.push((partition, start..bounds.end));
        }
        let mut reader = kafka.reader_of(ranges)?;
        while let Some((outcome, position)) = reader
            .next(|record, position| (read(record, &position), position))
            .await?
        {
            let partition = Partition {
                topic: position.topic,
                number: position.partition,
            };
            self.next.insert(partition, position.offset + 1);
            outcome?;
        }
        self.next = reader
            .ranges
            .iter()
            .map(|(partition, range)| (partition.clone(), range.end))
            .collect();
        Ok(())
    }
}
