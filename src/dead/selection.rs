//! The filters that commands and the API take.

use chrono::{DateTime, Utc};
use clap::builder::NonEmptyStringValueParser;
use eventfan_core::time::parse_moment_or_ago;
use eventfan_engine::Sinks;
use serde::{Deserialize, Deserializer, Serialize};

/// Which dead letters. Every filter that is given must hold.
#[derive(Debug, Clone, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Dead letters by id, or by the start of it
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Refused by this sink
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub sink: Option<String>,
    /// Sent by this route: its `name`, or else its first pattern
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub route: Option<String>,
    /// Of the events with this id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub event: Option<String>,
    /// Of this case
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub case: Option<String>,
    /// Of the events with this subject
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub subject: Option<String>,
    /// Refused at or after this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(deserialize_with = "moment")]
    pub since: Option<DateTime<Utc>>,
    /// Refused before this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(deserialize_with = "moment")]
    pub until: Option<DateTime<Utc>>,
    /// Whose cause holds this text, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub cause: Option<String>,
    /// A letter holds the name that its sink had at the time.
    #[arg(skip)]
    #[serde(skip)]
    pub other_sink_names: Vec<String>,
}

pub fn moment<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<DateTime<Utc>>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref()
        .map(parse_moment_or_ago)
        .transpose()
        .map_err(serde::de::Error::custom)
}

impl Selection {
    /// Lets `sink` also find what that sink refused before it was renamed.
    pub fn under_all_names(mut self, sinks: &Sinks) -> Self {
        if let Some(Ok(sink)) = self.sink.as_ref().map(|name| sinks.named(name)) {
            self.other_sink_names = vec![sink.name.clone(), sink.id.clone()];
        }
        self
    }

    /// Whether no filter is given.
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}
