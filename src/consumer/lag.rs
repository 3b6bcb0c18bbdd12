//! How far a sink's whole consumer group is behind.

use std::collections::BTreeMap;

use anyhow::Result;
use eventfan_engine::{Checkpoint, Offsets, Partition, Routing, SinkClient, Start};

use crate::kafka::{Edge, Inspector, Kafka, ReadSoFar};

/// Reads a group's commits, without joining it.
pub struct GroupProgress<'a> {
    kafka: &'a Kafka,
    topics: Vec<String>,
    pub sink: &'a SinkClient,
    inspector: Inspector,
}

#[derive(Default)]
pub struct Progress {
    /// Offsets that are not committed as finished.
    pub lag: u64,
    /// Why the sink is failing, if a worker says that it is.
    pub failure: Option<String>,
}

impl<'a> GroupProgress<'a> {
    pub fn of(kafka: &'a Kafka, routing: &Routing, sink: &'a SinkClient) -> Result<Self> {
        Ok(Self {
            kafka,
            topics: kafka.topics_of(routing, &sink.name),
            sink,
            inspector: kafka.group_inspector(&sink.name)?,
        })
    }

    /// How the group stands against `ends`, on the sink's own topics.
    pub async fn read(&self, ends: &Offsets) -> Result<Progress> {
        let topics = &self.topics;
        let partitions: Vec<_> = ends
            .keys()
            .filter(|partition| topics.iter().any(|topic| **topic == *partition.topic))
            .cloned()
            .collect();
        let committed = self.inspector.committed(&partitions).await?;
        let edge = if let Some(Start::At(time)) = self.sink.settings.start {
            Edge::At(time)
        } else {
            Edge::Start
        };
        let uncommitted: Vec<_> = partitions
            .iter()
            .filter(|partition| !committed.contains_key(partition))
            .cloned()
            .collect();
        let beginnings = self.kafka.inspector()?.offsets(&uncommitted, edge).await?;
        let mut progress = Progress::default();
        let mut reads = BTreeMap::new();
        for partition in &partitions {
            let checkpoint = match committed.get(partition) {
                Some(commit) => Checkpoint::decode(commit.offset, &commit.metadata),
                None => Checkpoint::at(beginnings[partition]),
            };
            let end = ends[partition];
            let unfinished = checkpoint
                .unfinished
                .iter()
                .filter(|offset| **offset < end)
                .count();
            progress.lag += unfinished as u64 + (end - checkpoint.next).max(0).unsigned_abs();
            progress.failure = progress.failure.or(checkpoint.failure);
            let leader_epoch = committed
                .get(partition)
                .and_then(|commit| commit.leader_epoch);
            reads.insert(
                partition.clone(),
                ReadSoFar {
                    next: checkpoint.next,
                    leader_epoch,
                },
            );
        }
        if progress.lag == 0 {
            progress.lag = self.lag_behind_cuts(&partitions, &reads).await?;
        }
        Ok(progress)
    }

    /// A commit can lie at or past the end of a log that was cut, and hide the records that were written since.
    async fn lag_behind_cuts(
        &self,
        partitions: &[Partition],
        reads: &BTreeMap<Partition, ReadSoFar>,
    ) -> Result<u64> {
        let kafka = self.kafka;
        let bounds = kafka.inspector()?.bounds(partitions).await?;
        let cuts = kafka.find_cuts(reads, &bounds).await?;
        Ok(cuts
            .iter()
            .map(|(partition, cut)| bounds[partition].end.abs_diff(*cut))
            .sum())
    }
}
