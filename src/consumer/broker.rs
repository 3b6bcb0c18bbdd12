//! The two things that a member asks of the broker: surveys and commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_engine::{AssignmentId, Start};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::group::{CommitEntry, CommitResult, Survey, SurveyRequest};
use crate::kafka::{Edge, Inspector, Kafka, set_leader_epoch_at};

/// A partition that has just been made or moved takes a moment to answer. After this long, the consumer starts over.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(10);
const SURVEY_RETRY: Duration = Duration::from_millis(200);

pub type CommitResults = Vec<(AssignmentId, CommitResult)>;

/// `start` is where the sink begins on a partition with no commit.
pub async fn survey(
    kafka: Arc<Kafka>,
    inspector: Inspector,
    request: SurveyRequest,
    start: Option<Start>,
) -> Result<Survey> {
    let deadline = Instant::now() + SURVEY_TIMEOUT;
    loop {
        match survey_once(&kafka, &inspector, &request, start).await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(SURVEY_RETRY).await,
            survey => return survey,
        }
    }
}

async fn survey_once(
    kafka: &Kafka,
    inspector: &Inspector,
    request: &SurveyRequest,
    start: Option<Start>,
) -> Result<Survey> {
    // Commits come first, so that none can lie beyond the ends.
    let committed = inspector.committed(&request.partitions).await?;
    let bounds = inspector.bounds(&request.partitions).await?;
    let cuts = kafka
        .find_cuts(&request.read_so_far(&committed), &bounds)
        .await?;
    let beginnings = match start {
        Some(Start::At(time)) => {
            inspector
                .offsets(&request.partitions, Edge::At(time))
                .await?
        }
        _ => bounds
            .iter()
            .map(|(partition, bounds)| (partition.clone(), bounds.start))
            .collect(),
    };
    Ok(Survey {
        committed,
        bounds,
        cuts,
        beginnings,
    })
}

pub async fn commit(inspector: Inspector, entries: Vec<CommitEntry>) -> Result<CommitResults> {
    let partitions: Vec<_> = entries
        .iter()
        .map(|entry| entry.partition.clone())
        .collect();
    let found = inspector.committed(&partitions).await?;

    let mut results = Vec::new();
    let mut list = TopicPartitionList::new();
    for entry in entries {
        let Some(result) = entry.decide(found.contains_key(&entry.partition)) else {
            continue;
        };
        if let CommitResult::Written(checkpoint) = &result {
            let index = list.count();
            let mut element = list.add_partition(&entry.partition.topic, entry.partition.number);
            element.set_offset(Offset::Offset(checkpoint.offset()))?;
            element.set_metadata(checkpoint.encode());
            set_leader_epoch_at(&mut list, index, entry.leader_epoch);
        }
        results.push((entry.assignment, result));
    }
    if list.count() > 0 {
        tokio::task::spawn_blocking(move || inspector.consumer.commit(&list, CommitMode::Sync))
            .await??;
    }
    Ok(results)
}
