//! How far a sink is behind, over all workers.

use std::sync::Arc;

use anyhow::Result;
use eventfan_engine::{Checkpoint, Offsets, Partition, Routing, SinkClient, Start};

use crate::kafka::{Edge, Kafka, ReadSoFar};

#[derive(Default)]
pub struct Progress {
    /// Offsets that are not committed as finished.
    pub lag: u64,
    pub parked: usize,
    /// Why the sink is failing, if a worker says that it is.
    pub failure: Option<String>,
}

/// How a sink's commits stand against `ends`, on its own topics.
pub async fn progress_of(
    kafka: &Kafka,
    routing: &Routing,
    sink: &Arc<SinkClient>,
    ends: &Offsets,
) -> Result<Progress> {
    let topics = kafka.topics_of(routing, &sink.name);
    let partitions: Vec<_> = ends
        .keys()
        .filter(|partition| topics.iter().any(|topic| **topic == *partition.topic))
        .cloned()
        .collect();
    let inspector = kafka.inspector()?;
    let committed = kafka
        .positions(std::slice::from_ref(sink), &partitions)
        .await?
        .remove(0);
    let edge = match sink.settings.start {
        Some(Start::At(time)) => Edge::At(time),
        _ => Edge::Start,
    };
    let uncommitted: Vec<_> = partitions
        .iter()
        .filter(|partition| !committed.contains_key(partition))
        .cloned()
        .collect();
    let beginnings = inspector.offsets(&uncommitted, edge).await?;

    let mut progress = Progress::default();
    for partition in &partitions {
        let checkpoint = match committed.get(partition) {
            Some(commit) => commit.checkpoint(),
            None => Checkpoint::at(beginnings[partition]),
        };
        let end = ends[partition];
        let unfinished = checkpoint
            .unfinished
            .iter()
            .filter(|offset| **offset < end)
            .count();
        progress.lag += unfinished as u64 + (end - checkpoint.next).max(0).unsigned_abs();
        progress.parked += checkpoint.parked;
        progress.failure = progress.failure.or(checkpoint.failure);
    }
    if progress.lag == 0 {
        let reads: Vec<_> = committed
            .iter()
            .map(|(partition, commit)| commit.read_so_far(partition))
            .collect();
        progress.lag = lag_behind_cuts(kafka, &partitions, &reads).await?;
    }
    Ok(progress)
}

/// A commit can lie at or past the end of a log that was cut, and hide the records that were written since.
async fn lag_behind_cuts(
    kafka: &Kafka,
    partitions: &[Partition],
    reads: &[ReadSoFar],
) -> Result<u64> {
    let bounds = kafka.inspector()?.bounds(partitions).await?;
    let cuts = kafka.find_cuts(reads, &bounds).await?;
    let behind = |read: &ReadSoFar| Some(bounds[&read.partition].end.abs_diff(cuts.below(read)?));
    Ok(reads.iter().filter_map(behind).sum())
}
