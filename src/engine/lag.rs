//! How far a sink's whole consumer group is behind.

use std::collections::BTreeMap;

use anyhow::Result;

use super::scheduler::Checkpoint;
use crate::app::App;
use crate::config::Start;
use crate::kafka::{Edge, Inspector, Offsets, Partition, ReadSoFar};
use crate::sink_handle::SinkHandle;

/// Reads a group's commits, without joining it.
pub struct GroupProgress<'a> {
    app: &'a App,
    pub sink: &'a SinkHandle,
    inspector: Inspector,
}

#[derive(Default)]
pub struct Standing {
    /// Offsets that are not committed as finished.
    pub lag: u64,
    /// Why the sink is failing, if a worker says that it is.
    pub failure: Option<String>,
}

impl<'a> GroupProgress<'a> {
    pub fn of(app: &'a App, sink: &'a SinkHandle) -> Result<Self> {
        Ok(Self { app, sink, inspector: app.kafka.group_inspector(&app.config.group(&sink.name))? })
    }

    /// How the group stands against `ends`, on the sink's own topics.
    pub async fn read(&self, ends: &Offsets) -> Result<Standing> {
        let topics = self.app.topics_of(&self.sink.name);
        let partitions: Vec<_> =
            ends.keys().filter(|partition| topics.iter().any(|topic| **topic == *partition.topic)).cloned().collect();
        let committed = self.inspector.committed(&partitions).await?;
        let edge = if let Some(Start::At(time)) = self.sink.settings.start { Edge::At(time) } else { Edge::Start };
        let uncommitted: Vec<_> =
            partitions.iter().filter(|partition| !committed.contains_key(partition)).cloned().collect();
        let beginnings = self.app.kafka.inspector()?.offsets(&uncommitted, edge).await?;
        let mut standing = Standing::default();
        let mut reads = BTreeMap::new();
        for partition in &partitions {
            let checkpoint = match committed.get(partition) {
                Some(commit) => Checkpoint::decode(commit.offset, &commit.metadata),
                None => Checkpoint::at(beginnings[partition]),
            };
            let end = ends[partition];
            let unfinished = checkpoint.unfinished.iter().filter(|offset| **offset < end).count();
            standing.lag += unfinished as u64 + (end - checkpoint.next).max(0).unsigned_abs();
            standing.failure = standing.failure.or(checkpoint.failure);
            let leader_epoch = committed.get(partition).and_then(|commit| commit.leader_epoch);
            reads.insert(partition.clone(), ReadSoFar { next: checkpoint.next, leader_epoch });
        }
        if standing.lag == 0 {
            standing.lag = self.lag_behind_cuts(&partitions, &reads).await?;
        }
        Ok(standing)
    }

    /// A commit can lie at or past the end of a log that was cut, and hide the records that were written since.
    async fn lag_behind_cuts(&self, partitions: &[Partition], reads: &BTreeMap<Partition, ReadSoFar>) -> Result<u64> {
        let kafka = &self.app.kafka;
        let bounds = kafka.inspector()?.bounds(partitions).await?;
        let cuts = kafka.find_cuts(reads, &bounds).await?;
        Ok(cuts.iter().map(|(partition, cut)| bounds[partition].end.abs_diff(*cut)).sum())
    }
}

/// Where these topics end now.
pub async fn ends_of(app: &App, topics: &[String]) -> Result<Offsets> {
    let inspector = app.kafka.inspector()?;
    inspector.offsets(&inspector.partitions(topics).await?, Edge::End).await
}
