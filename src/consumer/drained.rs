//! Tells when all that is in Kafka has been handled, for `run --drain` and `dev`.

use std::time::Duration;

use anyhow::{Result, bail};
use eventfan_engine::{Engine, Offsets};

use super::choice::Choice;
use super::lag::progress_of;
use crate::control::Control;
use crate::kafka::Kafka;

const INTERVAL: Duration = Duration::from_millis(50);

enum Finding {
    Drained,
    Working,
    /// A sink will not read on until this is answered.
    Question(String),
}

/// Returns when the records that were there at the start are finished, none of their deliveries is parked, and no
/// activity is left or being made.
pub async fn drained(
    kafka: &Kafka,
    control: &Control,
    engine: &Engine,
    choice: &Choice,
) -> Result<()> {
    let inputs = kafka.ends_of(&kafka.input_topics).await?;
    loop {
        match look(kafka, control, engine, choice, &inputs).await {
            Ok(Finding::Drained) => return Ok(()),
            Ok(Finding::Question(question)) => bail!(question),
            // An outage of Kafka is waited out, like one of a sink.
            Ok(Finding::Working) | Err(_) => tokio::time::sleep(INTERVAL).await,
        }
    }
}

async fn look(
    kafka: &Kafka,
    control: &Control,
    engine: &Engine,
    choice: &Choice,
    inputs: &Offsets,
) -> Result<Finding> {
    let routing = engine.routing();
    let generation = control.generation_in_effect(&routing).await?;
    let mut sinks = choice.sinks(&routing);
    sinks.retain(|sink| !sink.is_paused());
    let outlines: Vec<_> = sinks
        .iter()
        .filter_map(|sink| generation.sink(&sink.id))
        .collect();

    let activity_topic = std::slice::from_ref(&kafka.activity_topic);
    let activity = kafka.ends_of(activity_topic).await?;
    let ends = inputs.clone().into_iter().chain(activity.clone()).collect();
    let progress = progress_of(kafka, control, &generation, &outlines, &ends).await?;
    if let Some(question) = progress.iter().find_map(|sink| sink.question.clone()) {
        return Ok(Finding::Question(question));
    }
    if progress.iter().any(|sink| sink.lag > 0 || sink.parked > 0) {
        return Ok(Finding::Working);
    }
    for sink in sinks {
        if !sink.is_idle().await {
            return Ok(Finding::Working);
        }
    }
    let is_quiet =
        engine.journal.background.is_empty() && kafka.ends_of(activity_topic).await? == activity;
    Ok(if is_quiet {
        Finding::Drained
    } else {
        Finding::Working
    })
}
