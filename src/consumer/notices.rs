//! Tells the operator what a member has found: in the log, the sink's status and the activity topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use eventfan_core::Throttle;
use eventfan_engine::{Journal, SinkClient};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use serde_json::json;

use super::group::{Gap, Notice};

static COMMIT_FAILURES: Throttle = Throttle::new();

pub fn report(journal: &Arc<Journal>, sinks: &[Arc<SinkClient>], notice: Notice) {
    match notice {
        Notice::Gap(sink, gap) => report_gap(journal, &sinks[sink], gap),
        Notice::NoCommit(sink, topic) => {
            let message = "starting with no committed offset: the sink or partition is new, or the topic was recreated";
            tracing::info!(sink = sinks[sink].name, topic = &*topic, "{message}");
        }
        Notice::DrainTimedOut => {
            let message = "some deliveries did not finish within `drain_for`, and will be repeated";
            tracing::warn!("{message}");
        }
        Notice::NotCommitted => {
            let message = "gave up partitions without a last commit, so their latest deliveries will be repeated";
            tracing::warn!("{message}");
        }
    }
}

pub fn report_failed_commit(error: &anyhow::Error) {
    use RDKafkaErrorCode::{IllegalGeneration, RebalanceInProgress};
    // Commits are refused while the group rebalances.
    let is_routine = matches!(
        error.downcast_ref(),
        Some(KafkaError::ConsumerCommit(
            IllegalGeneration | RebalanceInProgress
        ))
    );
    if !is_routine && let Some(suppressed) = COMMIT_FAILURES.allow() {
        tracing::warn!(suppressed, "cannot commit: {error:#}");
    }
}

fn report_gap(journal: &Arc<Journal>, sink: &SinkClient, gap: Gap) {
    let Gap {
        partition,
        cause,
        offset,
        missed,
        resumes_at,
    } = gap;
    let message = format!(
        "{cause}: a gap of {missed} records on {partition} at offset {offset}; going on from offset {resumes_at}"
    );
    tracing::error!(sink = sink.name, missed, "{message}");
    sink.status.set_error(&message);
    sink.status.missed.fetch_add(missed.unsigned_abs(), Relaxed);
    let data = json!({
        "sink": sink.name,
        "cause": cause,
        "topic": partition.topic,
        "partition": partition.number,
        "offset": offset,
        "missed": missed,
    });
    journal.announce("sink.gap", data);
}
