//! Questions to the broker: partitions, their edges, and what a group has committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use eventfan_engine::{Offsets, Partition};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::closer::Closer;
use super::context::Context;
use super::lists::{partition_list, partition_of};
use super::native;
use super::positions::{Bounds, Edge};

/// How long a question to the broker may take.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Asks without blocking the caller's thread.
#[derive(Clone)]
pub struct Inspector {
    pub consumer: Arc<BaseConsumer<Context>>,
    /// Nobody else polls the consumer, so each question must serve its errors and its requests for a token.
    idle: bool,
    _closer: Option<Arc<Closer>>,
}

impl Inspector {
    /// Asks through a consumer that its owner polls.
    pub fn through(consumer: Arc<BaseConsumer<Context>>) -> Self {
        Self {
            consumer,
            idle: false,
            _closer: None,
        }
    }

    /// Asks through a consumer that has no group, and so closes at once.
    pub(super) fn without_group(consumer: BaseConsumer<Context>) -> Self {
        Self {
            consumer: Arc::new(consumer),
            idle: true,
            _closer: None,
        }
    }

    pub(super) fn owning(consumer: BaseConsumer<Context>) -> Self {
        let consumer = Arc::new(consumer);
        Self {
            _closer: Some(Closer::of(&consumer).into()),
            consumer,
            idle: true,
        }
    }

    /// A topic's partitions, or `None` if there is no such topic.
    pub async fn partitions_of(&self, topic: &str) -> Result<Option<Vec<Partition>>> {
        let topic: Arc<str> = topic.into();
        self.ask(move |consumer| {
            let metadata = consumer.fetch_metadata(Some(&topic), TIMEOUT)?;
            let Some(found) = metadata.topics().first() else {
                return Ok(None);
            };
            match found.error().map(RDKafkaErrorCode::from) {
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
                Some(error) => bail!("topic `{topic}`: {error}"),
                None => Ok(Some(
                    found
                        .partitions()
                        .iter()
                        .map(|one| Partition {
                            topic: topic.clone(),
                            number: one.id(),
                        })
                        .collect(),
                )),
            }
        })
        .await
    }

    /// The id of a broker that is up. Naming a topic spares the answer all the others.
    pub(super) async fn any_broker(&self, topic: &str) -> Result<Option<i32>> {
        let topic = topic.to_owned();
        self.ask(move |consumer| {
            Ok(consumer
                .fetch_metadata(Some(&topic), TIMEOUT)?
                .brokers()
                .first()
                .map(|broker| broker.id()))
        })
        .await
    }

    /// The partitions of those topics that exist.
    pub async fn partitions(&self, topics: &[String]) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        for topic in topics {
            partitions.extend(self.partitions_of(topic).await?.into_iter().flatten());
        }
        Ok(partitions)
    }

    pub async fn offsets(&self, partitions: &[Partition], edge: Edge) -> Result<Offsets> {
        // The end is asked for first, so that a record that arrives in between is not passed over.
        let mut offsets = self
            .list_offsets(
                partitions,
                if let Edge::Start = edge {
                    Offset::Beginning
                } else {
                    Offset::End
                },
            )
            .await?;
        if let Edge::At(time) = edge {
            offsets.extend(
                self.list_offsets(partitions, Offset::Offset(time.timestamp_millis().max(0)))
                    .await?,
            );
        }
        partitions
            .iter()
            .map(|partition| Ok((partition.clone(), answer_for(partition, &offsets)?.0)))
            .collect()
    }

    pub async fn bounds(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Bounds>> {
        let (starts, ends) = tokio::try_join!(
            self.list_offsets(partitions, Offset::Beginning),
            self.list_offsets(partitions, Offset::End)
        )?;
        let mut bounds = BTreeMap::new();
        for partition in partitions {
            let (start, _) = answer_for(partition, &starts)?;
            let (end, leader_epoch) = answer_for(partition, &ends)?;
            bounds.insert(
                partition.clone(),
                Bounds {
                    start,
                    end,
                    leader_epoch,
                },
            );
        }
        Ok(bounds)
    }

    /// The offsets that the consumer's own group has committed. Partitions that have none are left out.
    pub async fn committed(&self, partitions: &[Partition]) -> Result<Offsets> {
        let question = partition_list(
            partitions
                .iter()
                .map(|partition| (partition, Offset::Invalid)),
        );
        let answer = self
            .ask_about(question, |consumer, question| {
                Ok(consumer.committed_offsets(question, TIMEOUT)?)
            })
            .await?;
        let known = known_offsets(&answer)?.into_iter();
        Ok(known
            .map(|(partition, (offset, _))| (partition, offset))
            .collect())
    }

    async fn list_offsets(
        &self,
        partitions: &[Partition],
        time: Offset,
    ) -> Result<BTreeMap<Partition, OffsetAndEpoch>> {
        let question = partition_list(partitions.iter().map(|partition| (partition, time)));
        let answer = self.ask_about(question, ask_the_leaders).await?;
        known_offsets(&answer)
    }

    async fn ask_about(
        &self,
        partitions: TopicPartitionList,
        ask: fn(&BaseConsumer<Context>, TopicPartitionList) -> Result<TopicPartitionList>,
    ) -> Result<TopicPartitionList> {
        if partitions.count() == 0 {
            Ok(partitions)
        } else {
            self.ask(move |consumer| ask(consumer, partitions)).await
        }
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&BaseConsumer<Context>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { consumer, idle, .. } = self.clone();
        let work = move || {
            let serve = || while idle && consumer.poll(Duration::from_millis(1)).is_some() {};
            serve();
            ask(&consumer).map_err(|error| {
                serve();
                consumer
                    .context()
                    .take_error()
                    .map_or(error, |cause| anyhow!(cause))
                    .context("cannot reach Kafka")
            })
        };
        tokio::task::spawn_blocking(work).await?
    }
}

/// A partition that has just been made or moved has no leader for a moment, or one that we or it do not know of yet.
fn ask_the_leaders(
    consumer: &BaseConsumer<Context>,
    question: TopicPartitionList,
) -> Result<TopicPartitionList> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match consumer.offsets_for_times(question.clone(), TIMEOUT) {
            Err(KafkaError::MetadataFetch(
                RDKafkaErrorCode::NotLeaderForPartition
                | RDKafkaErrorCode::LeaderNotAvailable
                | RDKafkaErrorCode::FencedLeaderEpoch
                | RDKafkaErrorCode::UnknownLeaderEpoch
                | RDKafkaErrorCode::OffsetNotAvailable,
            )) if Instant::now() < deadline => std::thread::sleep(TIMEOUT / 100),
            answer => return Ok(answer?),
        }
    }
}

type OffsetAndEpoch = (i64, Option<i32>);

fn answer_for(
    partition: &Partition,
    answers: &BTreeMap<Partition, OffsetAndEpoch>,
) -> Result<OffsetAndEpoch> {
    answers
        .get(partition)
        .copied()
        .ok_or_else(|| anyhow!("the broker gave no offset for {partition}"))
}

fn known_offsets(list: &TopicPartitionList) -> Result<BTreeMap<Partition, OffsetAndEpoch>> {
    let mut known = BTreeMap::new();
    for (index, element) in list.elements().into_iter().enumerate() {
        let partition = partition_of(&element);
        element
            .error()
            .map_err(|error| anyhow!("{partition}: {error}"))?;
        if let Offset::Offset(offset) = element.offset() {
            known.insert(partition, (offset, native::leader_epoch_at(list, index)));
        }
    }
    Ok(known)
}
