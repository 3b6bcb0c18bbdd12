//! The filters that commands and the API take.

use clap::builder::NonEmptyStringValueParser;
use serde::{Deserialize, Deserializer};

/// Which parked deliveries. Every filter that is given must hold.
#[derive(Clone, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Deliveries by id, or by the start of it
    #[arg(value_name = "ID")]
    #[serde(rename = "id", deserialize_with = "list_of_one")]
    pub ids: Vec<String>,
    /// Waiting for this sink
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
    /// Whose cause holds this text, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub cause: Option<String>,
}

fn list_of_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(vec![String::deserialize(deserializer)?])
}

impl Filter {
    /// Whether no filter is given.
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}
