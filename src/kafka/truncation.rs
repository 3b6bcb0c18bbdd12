//! Finds where an unclean leader election has cut a log.
//!
//! A leader that was behind drops the end of the log, and new records then take the same offsets. They differ from
//! those that were read there in their leader epoch, which only ever rises along a log. librdkafka notices a cut only
//! while it is fetching, and tells the place only in prose, so the place is found by reading records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_engine::Partition;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};

use super::clients::Settings;
use super::cluster::Kafka;
use super::context::Context;
use super::inspector::{Inspector, TIMEOUT};
use super::lists::partition_list;
use super::native::leader_epoch_of;
use super::positions::{Bounds, Cuts, ReadSoFar};

const PROBING: Settings = &[
    ("enable.partition.eof", "true"),
    ("fetch.wait.max.ms", "10"),
];

impl Kafka {
    /// For each log that no longer holds what was read of it: the first offset that differs.
    pub async fn find_cuts(
        &self,
        reads: &[ReadSoFar],
        bounds: &BTreeMap<Partition, Bounds>,
    ) -> Result<Cuts> {
        // Of the sinks that read under one leader, the one that came furthest speaks for all.
        let mut suspects = BTreeMap::new();
        for read in reads {
            let bounds = bounds[&read.partition];
            if let Some(epoch) = read.leader_epoch
                && bounds.leader_epoch > Some(epoch)
                && read.next > bounds.start
            {
                let suspect = suspects
                    .entry((read.partition.clone(), epoch))
                    .or_insert(Suspect {
                        partition: read.partition.clone(),
                        bounds,
                        next: read.next,
                        epoch,
                    });
                suspect.next = suspect.next.max(read.next);
            }
        }
        if suspects.is_empty() {
            return Ok(Cuts::default());
        }
        let prober = Inspector::owning(self.clients.consumer(Some(&self.reader_group()), PROBING)?);
        prober
            .ask(move |consumer| {
                let mut cuts = Cuts::default();
                for (key, suspect) in suspects {
                    cuts.0
                        .extend(suspect.find_cut(consumer)?.map(|cut| (key, cut)));
                }
                Ok(cuts)
            })
            .await
    }
}

/// A partition whose leader has changed since it was read up to `next`.
struct Suspect {
    partition: Partition,
    bounds: Bounds,
    next: i64,
    epoch: i32,
}

impl Suspect {
    fn find_cut(&self, consumer: &BaseConsumer<Context>) -> Result<Option<i64>> {
        // Bisects for the first offset from which no old record follows. Nearly every election is clean, so the
        // first look is at the last offset that was read.
        let mut low = self.bounds.start;
        let mut high = self.next.min(self.bounds.end);
        let mut look_at = high - 1;
        while low < high {
            match self.first_record_from(consumer, look_at)? {
                Some((offset, epoch)) if epoch <= Some(self.epoch) => low = offset + 1,
                _ => high = look_at,
            }
            look_at = low.midpoint(high);
        }
        if low >= self.next {
            return Ok(None);
        }
        // Transaction markers and compaction leave offsets with no record, which is no cut.
        let first_new = self
            .first_record_from(consumer, low)?
            .map_or(self.bounds.end, |(offset, _)| offset);
        Ok((first_new < self.next).then_some(first_new))
    }

    /// Its offset and leader epoch, or `None` at the end of the log.
    fn first_record_from(
        &self,
        consumer: &BaseConsumer<Context>,
        offset: i64,
    ) -> Result<Option<(i64, Option<i32>)>> {
        consumer.assign(&partition_list([(&self.partition, Offset::Offset(offset))]))?;
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    return Ok(Some((message.offset(), leader_epoch_of(&message))));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    break;
                }
                // The client recovers from other errors by itself.
                Some(Err(_)) | None => {}
            }
        }
        bail!("cannot read {} at offset {offset}", self.partition)
    }
}
