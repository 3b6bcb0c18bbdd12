//! Dead letters: finding them, sending them again, and dropping them.

mod letter;
mod packed;
mod recover;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub use self::letter::{Blob, DeadLetter, EventName, Omitted};
pub use self::packed::Packed;
pub use self::recover::{Recovered, Replayed, drop_letters, replay_letters};
use crate::App;
use crate::decode::Record;
use eventfan_core::time::parse_moment_or_ago;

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
pub async fn find<R: DeserializeOwned>(app: &App, selection: &Selection) -> Result<Vec<DeadLetter<R>>> {
    let mut letters = standing(app, selection, |letter| letter).await?;
    letters.sort_by_cached_key(|DeadLetter { position, time, .. }| {
        (position.topic.clone(), position.partition, position.offset, *time)
    });
    if let (Some(sink), []) = (&selection.sink, &letters[..]) {
        app.sink(sink)?;
    }
    Ok(letters)
}

/// How many letters stand for each sink. Unreadable records count under `None`.
pub async fn count_by_sink(app: &App) -> Result<HashMap<Option<String>, usize>> {
    let mut counts = HashMap::new();
    let sink_of = |letter: DeadLetter<Omitted>| letter.delivery.map(|refused| refused.sink);
    for sink in standing(app, &Selection::default(), sink_of).await? {
        *counts.entry(sink).or_default() += 1;
    }
    Ok(counts)
}

/// What `keep` makes of each selected letter that has not been cleared or replaced.
async fn standing<R: DeserializeOwned, T>(
    app: &App,
    selection: &Selection,
    keep: impl Fn(DeadLetter<R>) -> T,
) -> Result<Vec<T>> {
    let mut reader = app.kafka.reader(std::slice::from_ref(&app.kafka.dead_topic), None).await?;
    let mut kept: HashMap<Vec<u8>, T> = HashMap::new();
    let mut take = |record: &Record, position: Position| {
        let key = record.key.unwrap_or_default();
        match record.value.filter(|_| selection.matches_id(key)).map(parse).transpose() {
            Ok(Some(letter)) if selection.matches_content(&letter) => drop(kept.insert(key.into(), keep(letter))),
            Ok(_) => drop(kept.remove(key)),
            Err(error) => tracing::warn!("passing over {position}: {error:#}"),
        }
    };
    while reader.next(&mut take).await?.is_some() {}
    Ok(kept.into_values().collect())
}

fn parse<R: DeserializeOwned>(value: &[u8]) -> Result<DeadLetter<R>> {
    let letter: DeadLetter<R> = serde_json::from_slice(value).context("it is not a dead letter")?;
    if letter.version > letter::VERSION {
        bail!("it has format {}, which needs a later eventfan", letter.version);
    }
    Ok(letter)
}
