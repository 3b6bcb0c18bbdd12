//! Dead letters: finding them, sending them again, and dropping them.

mod letter;
mod masked;
mod packed;
mod pieces;
mod recover;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_core::time::parse_moment_or_ago;
use serde::{Deserialize, Deserializer};

use self::letter::Kept;
pub use self::letter::{Blob, DeadLetter, EventName, Omitted};
pub use self::packed::Packed;
use self::pieces::Pieces;
pub use self::recover::{Recovered, Replayed, drop_letters, replay_letters};
use crate::app::App;
use crate::decode::Record;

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
    text.as_deref().map(parse_moment_or_ago).transpose().map_err(serde::de::Error::custom)
}

impl Selection {
    /// Whether no filter is given.
    pub fn is_everything(&self) -> bool {
        self.ids.is_empty()
            && [&self.sink, &self.route, &self.cause].iter().all(|text| text.is_none())
            && self.since.or(self.until).is_none()
    }

    fn matches_id(&self, id: &[u8]) -> bool {
        self.ids.is_empty() || self.ids.iter().any(|start| !start.is_empty() && id.starts_with(start.as_bytes()))
    }

    fn matches_content<R>(&self, letter: &DeadLetter<R>) -> bool {
        let delivery = letter.delivery.as_ref();
        self.sink.as_ref().is_none_or(|sink| delivery.is_some_and(|delivery| delivery.sink == *sink))
            && self.route.as_ref().is_none_or(|route| delivery.is_some_and(|delivery| delivery.route == *route))
            && self.since.is_none_or(|since| letter.time >= since)
            && self.until.is_none_or(|until| letter.time < until)
            && self.cause.as_ref().is_none_or(|cause| letter.cause.to_lowercase().contains(&cause.to_lowercase()))
    }
}

/// The selected letters that still stand, in their records' order.
pub async fn find<R: Kept>(app: &App, selection: &Selection) -> Result<Vec<DeadLetter<R>>> {
    let mut letters = standing(app, selection, |letter| selection.matches_content(&letter).then_some(letter)).await?;
    letters.sort_by_cached_key(|DeadLetter { position, time, .. }| {
        (position.topic.clone(), position.partition, position.offset, *time)
    });
    if let (Some(sink), []) = (&selection.sink, &letters[..]) {
        app.sink(sink)?;
    }
    Ok(letters)
}

/// The selected letters as a token that may only read sees them, in no order and without their records.
///
/// They are selected after masking, or a search by cause would tell what was masked.
pub async fn find_masked(app: &App, selection: &Selection) -> Result<Vec<DeadLetter<Omitted>>> {
    let keep = |letter: DeadLetter| {
        Some(letter.masked(app).without_record()).filter(|letter| selection.matches_content(letter))
    };
    standing(app, selection, keep).await
}

/// How many letters stand for each sink. Unreadable records count under `None`.
pub async fn count_by_sink(app: &App) -> Result<HashMap<Option<String>, usize>> {
    let mut counts = HashMap::new();
    let sink_of = |letter: DeadLetter<Omitted>| Some(letter.delivery.map(|refused| refused.sink));
    for sink in standing(app, &Selection::default(), sink_of).await? {
        *counts.entry(sink).or_default() += 1;
    }
    Ok(counts)
}

/// What `keep` makes of each letter with a selected id that has not been cleared or replaced.
async fn standing<R: Kept, T>(
    app: &App,
    selection: &Selection,
    keep: impl Fn(DeadLetter<R>) -> Option<T>,
) -> Result<Vec<T>> {
    let mut reader = app.kafka.reader(std::slice::from_ref(&app.kafka.dead_topic), None).await?;
    let mut kept: HashMap<Vec<u8>, T> = HashMap::new();
    let mut awaiting_pieces: HashMap<Vec<u8>, DeadLetter<R>> = HashMap::new();
    let mut pieces = Pieces::default();
    let mut take = |record: &Record, position: Position| {
        let Some(key) = record.key.filter(|key| selection.matches_id(key)) else { return };
        if pieces::is_key(key) {
            return pieces.note(key, record.value.filter(|_| R::IS_WHOLE));
        }
        let letter = match record.value.map(parse::<R>).transpose() {
            Ok(letter) => letter,
            Err(error) => return tracing::warn!("passing over {position}: {error:#}"),
        };
        kept.remove(key);
        awaiting_pieces.remove(key);
        match letter {
            Some(letter) if R::IS_WHOLE && letter.pieces.is_some() => awaiting_pieces.extend([(key.into(), letter)]),
            letter => kept.extend(letter.and_then(&keep).map(|value| (key.into(), value))),
        }
    };
    while reader.next(&mut take).await?.is_some() {}

    let mut kept: Vec<T> = kept.into_values().collect();
    for letter in awaiting_pieces.into_values() {
        let record = pieces.join(&letter.id, letter.pieces.unwrap_or(0));
        match record.and_then(|record| serde_json::from_slice(&record).ok()) {
            Some(record) => kept.extend(keep(DeadLetter { record, ..letter })),
            // It is listed all the same, so that it can be dropped.
            None => {
                let cause = format!("{}; a piece of its copy is missing, so read it at its position", letter.cause);
                kept.extend(keep(DeadLetter { cause, ..letter }));
            }
        }
    }
    Ok(kept)
}

fn parse<R: Kept>(value: &[u8]) -> Result<DeadLetter<R>> {
    let letter: DeadLetter<R> = serde_json::from_slice(value).context("it is not a dead letter")?;
    if letter.version > letter::VERSION_IN_PIECES {
        bail!("it has format {}, which needs a later eventfan", letter.version);
    }
    Ok(letter)
}
