//! Keeps a new sink from delivering old records that nobody asked for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_engine::SinkClient;

use crate::kafka::{Edge, Kafka};

/// A new sink does not start unasked on records older than this.
const FRESH: Duration = Duration::from_secs(24 * 3600);

/// The topics whose old records the sink would deliver although nobody said so.
pub async fn unasked_history(
    kafka: &Kafka,
    sink: &SinkClient,
    topics: &[String],
) -> Result<BTreeSet<Arc<str>>> {
    if sink.traits.starts_at_earliest || sink.settings.start.is_some() {
        return Ok(BTreeSet::new());
    }
    let inspector = kafka.inspector()?;
    let partitions = inspector.partitions(topics).await?;
    // The first record need not lie at the first offset, so it too is found by time.
    let first = inspector
        .offsets(&partitions, Edge::At(DateTime::UNIX_EPOCH))
        .await?;
    let first_fresh = inspector
        .offsets(&partitions, Edge::At(Utc::now() - FRESH))
        .await?;
    let old: Vec<_> = partitions
        .into_iter()
        .filter(|partition| first[partition] < first_fresh[partition])
        .collect();
    if old.is_empty() {
        return Ok(BTreeSet::new());
    }
    let committed = kafka.group_inspector(&sink.name)?.committed(&old).await?;
    Ok(old
        .into_iter()
        .filter(|partition| !committed.contains_key(partition))
        .map(|partition| partition.topic)
        .collect())
}
