//! Tells when all that is in Kafka has been handled, for `run --drain` and `dev`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use eventfan_engine::{Engine, Offsets, SinkClient, State};

use super::lag::progress_of;
use crate::kafka::Kafka;

const INTERVAL: Duration = Duration::from_millis(50);

/// Returns when the records that were there at the start are finished, none of their deliveries is parked, and no activity is left or being made.
pub async fn drained(kafka: &Kafka, engine: &Engine, sinks: &[Arc<SinkClient>]) -> Result<()> {
    let working: Vec<_> = sinks
        .iter()
        .filter(|sink| !sink.is_paused())
        .cloned()
        .collect();
    let inputs = kafka.ends_of(&kafka.input_topics).await?;
    loop {
        if let Some(status) = sinks
            .iter()
            .map(|sink| sink.status.now.lock().clone())
            .find(|status| status.state == State::Waiting)
        {
            bail!(status.last_error.context("a sink is waiting for `start`")?);
        }
        // An outage of Kafka is waited out, like one of a sink.
        if is_drained(kafka, engine, &working, &inputs)
            .await
            .unwrap_or(false)
        {
            return Ok(());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn is_drained(
    kafka: &Kafka,
    engine: &Engine,
    sinks: &[Arc<SinkClient>],
    inputs: &Offsets,
) -> Result<bool> {
    let activity_topic = std::slice::from_ref(&kafka.activity_topic);
    let activity = kafka.ends_of(activity_topic).await?;
    let ends = inputs.clone().into_iter().chain(activity.clone()).collect();
    for sink in sinks {
        let progress = progress_of(kafka, &engine.routing(), sink, &ends).await?;
        if progress.lag > 0 || progress.parked > 0 {
            return Ok(false);
        }
    }
    for sink in sinks {
        if !sink.is_idle().await {
            return Ok(false);
        }
    }
    Ok(engine.journal.background.is_empty() && kafka.ends_of(activity_topic).await? == activity)
}
