//! Reads a stretch of some topics once, outside any group.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_decode::Record;
use eventfan_engine::Partition;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};
use tokio::sync::Notify;

use super::closer::Closer;
use super::cluster::Kafka;
use super::context::Context;
use super::lists::partition_list;
use super::native::has_queued_events;
use super::positions::Edge;

/// How long the broker may send nothing before the reader gives up.
const PATIENCE: Duration = Duration::from_secs(30);

/// Gives each partition's records in order, up to where it ended when reading began.
pub struct Reader {
    /// The offsets that are read, by partition.
    pub ranges: Vec<(Partition, Range<i64>)>,
    unread: Vec<(Partition, Range<i64>)>,
    /// There is none if there is nothing to read.
    consumer: Option<(Arc<BaseConsumer<Context>>, Closer)>,
    has_more: Arc<Notify>,
}

impl Kafka {
    /// Reads from the first record at `since`. Later records can carry earlier times, so the caller still filters.
    pub async fn reader(&self, topics: &[String], since: Option<DateTime<Utc>>) -> Result<Reader> {
        self.reader_of(self.ranges(topics, since).await?)
    }

    /// The offsets from the first record at `since` to where each partition ends now.
    pub async fn ranges(
        &self,
        topics: &[String],
        since: Option<DateTime<Utc>>,
    ) -> Result<Vec<(Partition, Range<i64>)>> {
        let inspector = self.inspector()?;
        let partitions = inspector.partitions(topics).await?;
        let starts = inspector
            .offsets(&partitions, since.map_or(Edge::Start, Edge::At))
            .await?;
        let ends = inspector.offsets(&partitions, Edge::End).await?;
        let mut ranges = Vec::new();
        for (partition, start) in starts {
            let end = ends[&partition];
            ranges.push((partition, start..end));
        }
        Ok(ranges)
    }

    pub fn reader_of(&self, ranges: Vec<(Partition, Range<i64>)>) -> Result<Reader> {
        let unread: Vec<_> = ranges
            .iter()
            .filter(|(_, range)| !range.is_empty())
            .cloned()
            .collect();
        let has_more = Arc::default();
        let mut consumer = None;
        if !unread.is_empty() {
            let client = self
                .clients
                .waking_consumer(&self.reader_group(), &has_more)?;
            let starts = unread
                .iter()
                .map(|(partition, range)| (partition, Offset::Offset(range.start)));
            client.assign(&partition_list(starts))?;
            let closer = Closer::of(&client);
            consumer = Some((client, closer));
        }
        Ok(Reader {
            ranges,
            unread,
            consumer,
            has_more,
        })
    }
}

impl Reader {
    /// How many offsets there are to read. Compaction and transactions can make the records fewer.
    pub fn total(&self) -> u64 {
        self.ranges
            .iter()
            .map(|(_, range)| (range.end - range.start).max(0).unsigned_abs())
            .sum()
    }

    /// Hands the next record to `read`, or gives `None` at the end. If it is cancelled, no record is lost.
    pub async fn next<T>(
        &mut self,
        read: impl FnOnce(&Record, Position) -> T,
    ) -> Result<Option<T>> {
        let Some((consumer, _)) = &self.consumer else {
            return Ok(None);
        };
        let waiting_since = Instant::now();
        while !self.unread.is_empty() {
            tokio::task::coop::consume_budget().await;
            let error = match consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    let is_it = |(partition, _): &(Partition, _)| {
                        partition.number == message.partition()
                            && *partition.topic == *message.topic()
                    };
                    let Some(place) = self.unread.iter().position(is_it) else {
                        continue;
                    };
                    let (partition, range) = self.unread[place].clone();
                    if message.offset() + 1 >= range.end {
                        self.unread.swap_remove(place);
                        consumer.pause(&partition_list([(&partition, Offset::Invalid)]))?;
                    }
                    if range.contains(&message.offset()) {
                        return Ok(Some(read(
                            &record_of(&message),
                            position_of(&message, &partition),
                        )));
                    }
                    continue;
                }
                other => other.and_then(Result::err),
            };
            if error.and_then(|error| error.rdkafka_error_code())
                == Some(RDKafkaErrorCode::AutoOffsetReset)
            {
                bail!("Kafka removed records while they were being read; start from a later time");
            }
            if waiting_since.elapsed() > PATIENCE {
                bail!(
                    "Kafka stopped sending: {}",
                    consumer
                        .context()
                        .take_error()
                        .unwrap_or("no answer".into())
                );
            }
            drop_finished(&mut self.unread, consumer)?;
            if has_queued_events(consumer) {
                continue;
            }
            let _ = tokio::time::timeout(Duration::from_millis(50), self.has_more.notified()).await;
        }
        Ok(None)
    }
}

/// A partition that ends in a transaction marker has no record at its last offset.
fn drop_finished(
    unread: &mut Vec<(Partition, Range<i64>)>,
    consumer: &BaseConsumer<Context>,
) -> Result<()> {
    let positions = consumer.position()?;
    unread.retain(|(partition, range)| {
        let position = positions
            .find_partition(&partition.topic, partition.number)
            .map(|element| element.offset());
        !matches!(position, Some(Offset::Offset(offset)) if offset >= range.end)
    });
    Ok(())
}

pub fn record_of<'a>(message: &'a BorrowedMessage) -> Record<'a> {
    let headers = message.headers().map_or_else(Vec::new, |headers| {
        // rdkafka panics on a header whose name is not UTF-8. Such a header cannot be an attribute.
        let header = |index| {
            catch_unwind(AssertUnwindSafe(|| headers.try_get(index)))
                .ok()
                .flatten()
        };
        (0..headers.count())
            .filter_map(header)
            .map(|header| (header.key, header.value))
            .collect()
    });
    Record {
        topic: message.topic(),
        key: message.key(),
        headers,
        value: message.payload(),
    }
}

pub fn position_of(message: &BorrowedMessage, partition: &Partition) -> Position {
    let timestamp = message
        .timestamp()
        .to_millis()
        .and_then(DateTime::from_timestamp_millis);
    Position {
        topic: partition.topic.clone(),
        partition: partition.number,
        offset: message.offset(),
        timestamp,
    }
}
