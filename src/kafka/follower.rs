//! Reads some partitions from given offsets, and goes on with each record as it comes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use eventfan_core::Position;
use eventfan_decode::Record;
use eventfan_engine::Partition;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use tokio::sync::Notify;

use super::closer::Closer;
use super::cluster::Kafka;
use super::context::Context;
use super::lists::partition_list;
use super::native::has_queued_events;
use super::reader::{position_of, record_of};

/// The client asks for its tokens through polls, so it is polled this often whether it has records or not.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The partitions are all of one topic.
pub struct Follower {
    partitions: BTreeMap<i32, Partition>,
    /// Where each partition ended at the start, until it has been read that far.
    unread: BTreeMap<i32, i64>,
    has_more: Arc<Notify>,
    consumer: Arc<BaseConsumer<Context>>,
    _closer: Closer,
}

impl Follower {
    /// Each range is what a partition holds now, from the first offset that is wanted.
    pub fn start(kafka: &Kafka, ranges: &[(Partition, Range<i64>)]) -> Result<Self> {
        let has_more = Arc::default();
        // Compaction may have removed the last record, and then only this shows that the end has been reached.
        let overrides = &[("enable.partition.eof", "true")];
        let clients = &kafka.clients;
        let consumer = clients.waking_consumer_with(&kafka.reader_group(), overrides, &has_more)?;
        let starts = ranges
            .iter()
            .map(|(partition, range)| (partition, Offset::Offset(range.start)));
        consumer.assign(&partition_list(starts))?;

        let mut follower = Self {
            partitions: BTreeMap::new(),
            unread: BTreeMap::new(),
            has_more,
            _closer: Closer::of(&consumer),
            consumer,
        };
        for (partition, range) in ranges {
            let number = partition.number;
            follower.partitions.insert(number, partition.clone());
            if !range.is_empty() {
                follower.unread.insert(number, range.end);
            }
        }
        Ok(follower)
    }

    /// Whether it has read all that was there at its start.
    pub fn has_caught_up(&self) -> bool {
        self.unread.is_empty()
    }

    /// Waits for news, and hands it to `read` if it is a record. After an error, it takes a new follower to go on.
    pub async fn step(&mut self, read: impl FnOnce(&Record, Position)) -> Result<()> {
        loop {
            tokio::task::coop::consume_budget().await;
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    let number = message.partition();
                    let position = position_of(&message, &self.partitions[&number]);
                    if self.unread.get(&number) <= Some(&(position.offset + 1)) {
                        self.unread.remove(&number);
                    }
                    read(&record_of(&message), position);
                    return Ok(());
                }
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    self.unread.remove(&number);
                    return Ok(());
                }
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    bail!("the Kafka client failed: {code}")
                }
                Some(Err(KafkaError::MessageConsumption(
                    code @ (RDKafkaErrorCode::AutoOffsetReset
                    | RDKafkaErrorCode::UnknownPartition
                    | RDKafkaErrorCode::UnknownTopicOrPartition
                    | RDKafkaErrorCode::TopicAuthorizationFailed),
                ))) => return Err(anyhow!(code)),
                // The client has logged it, and recovers by itself.
                Some(Err(_)) => continue,
                None if has_queued_events(&self.consumer) => continue,
                None => {}
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, self.has_more.notified()).await;
        }
    }
}
