//! How far a sink's whole consumer group is behind.

use anyhow::Result;

use super::scheduler::Checkpoint;
use crate::App;
use crate::config::Start;
use crate::kafka::{Edge, Inspector, Offsets};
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
        for partition in &partitions {
            let checkpoint = match committed.get(partition) {
                Some((offset, metadata)) => Checkpoint::decode(*offset, metadata),
                None => Checkpoint::at(beginnings[partition]),
            };
            let end = ends[partition];
            let unfinished = checkpoint.unfinished.iter().filter(|offset| **offset < end).count();
            standing.lag += unfinished as u64 + (end - checkpoint.next).max(0).unsigned_abs();
            standing.failure = standing.failure.or(checkpoint.failure);
        }
        Ok(standing)
    }
}

/// Where these topics end now.
pub async fn ends_of(app: &App, topics: &[String]) -> Result<Offsets> {
    let inspector = app.kafka.inspector()?;
    inspector.offsets(&inspector.partitions(topics).await?, Edge::End).await
}
