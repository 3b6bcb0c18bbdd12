//! Dead letters: selecting them, and reading them from their topic.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_core::time::parse_moment_or_ago;
use eventfan_decode::Record;
use eventfan_engine::{DeadLetter, Engine, Kept, Omitted, StandingLetters};
use serde::{Deserialize, Deserializer};

use crate::kafka::Kafka;

/// Which dead letters. Every filter that is given must hold.
#[derive(Debug, Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Dead letters by id, or by the start of it
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Refused by this sink
    #[arg(long)]
    pub sink: Option<String>,
    /// Sent by this route: its `name`, or else its first pattern
    #[arg(long)]
    pub route: Option<String>,
    /// Refused at or after this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(deserialize_with = "moment")]
    pub since: Option<DateTime<Utc>>,
    /// Refused before this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(deserialize_with = "moment")]
    pub until: Option<DateTime<Utc>>,
    /// Whose cause holds this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    pub cause: Option<String>,
}

fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref()
        .map(parse_moment_or_ago)
        .transpose()
        .map_err(serde::de::Error::custom)
}

impl Selection {
    /// Whether no filter is given.
    pub fn is_everything(&self) -> bool {
        self.ids.is_empty()
            && [&self.sink, &self.route, &self.cause]
                .iter()
                .all(|text| text.is_none())
            && self.since.or(self.until).is_none()
    }

    fn matches_id(&self, id: &[u8]) -> bool {
        self.ids.is_empty()
            || self
                .ids
                .iter()
                .any(|start| !start.is_empty() && id.starts_with(start.as_bytes()))
    }

    fn matches_content<R>(&self, letter: &DeadLetter<R>) -> bool {
        let delivery = letter.delivery.as_ref();
        self.sink
            .as_ref()
            .is_none_or(|sink| delivery.is_some_and(|delivery| delivery.sink == *sink))
            && self
                .route
                .as_ref()
                .is_none_or(|route| delivery.is_some_and(|delivery| delivery.route == *route))
            && self.since.is_none_or(|since| letter.time >= since)
            && self.until.is_none_or(|until| letter.time < until)
            && self
                .cause
                .as_ref()
                .is_none_or(|cause| letter.cause.to_lowercase().contains(&cause.to_lowercase()))
    }
}

/// The selected letters that still stand, in their records' order.
pub async fn find<R: Kept>(kafka: &Kafka, selection: &Selection) -> Result<Vec<DeadLetter<R>>> {
    let mut letters = standing(kafka, selection, |letter| {
        selection.matches_content(&letter).then_some(letter)
    })
    .await?;
    letters.sort_by_cached_key(|DeadLetter { position, time, .. }| {
        (
            position.topic.clone(),
            position.partition,
            position.offset,
            *time,
        )
    });
    Ok(letters)
}

/// The selected letters as a token that may only read sees them, in no order and without their records.
///
/// They are selected after masking, or a search by cause would tell what was masked.
pub async fn find_masked(
    kafka: &Kafka,
    engine: &Engine,
    selection: &Selection,
) -> Result<Vec<DeadLetter<Omitted>>> {
    let keep = |letter: DeadLetter| {
        Some(
            letter
                .masked(&engine.journal.masks, &engine.decoders)
                .without_record(),
        )
        .filter(|letter| selection.matches_content(letter))
    };
    standing(kafka, selection, keep).await
}

/// How many letters stand for each sink. Unreadable records count under `None`.
pub async fn count_by_sink(kafka: &Kafka) -> Result<HashMap<Option<String>, usize>> {
    let mut counts = HashMap::new();
    let sink_of = |letter: DeadLetter<Omitted>| Some(letter.delivery.map(|refused| refused.sink));
    for sink in standing(kafka, &Selection::default(), sink_of).await? {
        *counts.entry(sink).or_default() += 1;
    }
    Ok(counts)
}

/// What `keep` makes of each letter with a selected id that has not been cleared or replaced.
async fn standing<R: Kept, T>(
    kafka: &Kafka,
    selection: &Selection,
    keep: impl Fn(DeadLetter<R>) -> Option<T>,
) -> Result<Vec<T>> {
    let mut reader = kafka
        .reader(std::slice::from_ref(&kafka.dead_topic), None)
        .await?;
    let mut letters = StandingLetters::new(keep);
    let mut read = |record: &Record, position: Position| {
        if record.key.is_some_and(|key| selection.matches_id(key)) {
            letters.read(record, &position);
        }
    };
    while reader.next(&mut read).await?.is_some() {}
    Ok(letters.finish())
}
