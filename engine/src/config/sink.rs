//! The keys that every sink has.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::{ConfigError, Period, settings};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use eventfan_core::time::parse_moment;

/// How the engine drives a sink.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SinkSettings {
    /// `audit`, `email`, `webhook`, `amqp`, `approval`, or a kind of your own.
    pub kind: String,
    /// How many calls run at once on each worker. The default depends on the kind.
    pub concurrency: Option<NonZeroUsize>,
    /// The most calls from all workers together: a number per second, or text such as `600/m`.
    pub rate: Option<Rate>,
    /// How long one attempt may take.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// How long a delivery that keeps failing is retried, outages aside, before it becomes a dead letter.
    #[serde(default = "default_retry_for")]
    pub retry_for: Period,
    /// Deliver nothing. Events wait in Kafka.
    #[serde(default)]
    pub paused: bool,
    /// Where a new sink starts: `earliest`, or a time such as `2027-01-31T09:00:00Z`.
    pub start: Option<Start>,
    /// The name that the sink first had. With it, a renamed sink keeps its position and its delivery ids.
    pub was: Option<String>,
    /// Do not deliver an event that its producer sends again. On by default, except for `audit` and `approval`.
    pub suppress_repeats: Option<bool>,
    /// Sinks with the same group are read together, and apart from all others. `run --only` selects whole groups.
    #[serde(default = "default_group")]
    pub group: String,
}

impl SinkSettings {
    pub const KEYS: [&str; 10] = [
        "kind",
        "concurrency",
        "rate",
        "timeout",
        "retry_for",
        "paused",
        "start",
        "was",
        "suppress_repeats",
        "group",
    ];

    /// Splits a sink's table into these settings and the rest, which belongs to its kind.
    pub fn split(table: &Map<String, Value>) -> Result<(Self, Value), ConfigError> {
        let (common, own): (Map<_, _>, Map<_, _>) = table
            .clone()
            .into_iter()
            .partition(|(key, _)| Self::KEYS.contains(&key.as_str()));
        Ok((settings::read(&common.into())?, own.into()))
    }
}

fn default_group() -> String {
    "default".into()
}

fn default_timeout() -> Period {
    Period(Duration::from_secs(30))
}

fn default_retry_for() -> Period {
    Period(Duration::from_secs(3600))
}

/// A limit on deliveries, held as the time between two.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rate(pub Duration);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
        let period = humantime::parse_duration(unit)
            .or_else(|_| humantime::parse_duration(&format!("1{}", unit.trim())));
        match (count.trim().parse::<f64>(), period) {
            (Ok(count), Ok(period)) if count > 0.0 && period.as_secs_f64() / count <= 86_400.0 => {
                Ok(Self(period.div_f64(count)))
            }
            _ => Err(format!(
                "`{text}` is not a rate of at least one a day; write it like 50, 50/s or 600/m"
            )),
        }
    }
}

impl TryFrom<Value> for Rate {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl JsonSchema for Rate {
    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "string"] })
    }
}

/// Where a sink starts on a topic that it has never read.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum Start {
    /// At the oldest record.
    Earliest,
    /// At the first record from this time on.
    At(DateTime<Utc>),
}

impl From<Start> for String {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => "earliest".into(),
            Start::At(time) => time.to_rfc3339(),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_moment(&text) {
            _ if text == "earliest" => Ok(Self::Earliest),
            Some(time) => Ok(Self::At(time)),
            None => Err(format!(
                "`{text}` is neither `earliest` nor a time such as 2027-01-31T09:00:00Z"
            )),
        }
    }
}
