//! The audit history.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::delivery::Position;
use crate::event::Event;
use crate::pattern::Pattern;
use crate::settings::List;
use crate::verdict::Failure;

/// The start of 1971. An earlier time comes from a clock that was never set, and says nothing about age.
pub const EARLIEST_REAL_TIME: DateTime<Utc> =
    DateTime::from_timestamp_nanos(365 * 86_400 * 1_000_000_000);

/// The most bytes in a path that can be searched for.
pub const MAX_PATH: usize = 512;

/// An event to keep.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The history holds one entry for each key.
    pub key: [u8; 20],
    /// The event, masked.
    pub event: Event,
    /// What it is sorted by, within the years 0 to 10000.
    pub time: DateTime<Utc>,
    /// `time` is the event's own, so a repeat has it too.
    pub is_dated: bool,
    /// What the event is about.
    pub case: Option<Arc<str>>,
    /// See [`Delivery::is_activity`](crate::Delivery::is_activity).
    pub is_activity: bool,
    /// The record that held it.
    pub position: Option<Position>,
}

/// An [`Entry`] as the history has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hit {
    /// The key in hexadecimal.
    pub key: String,
    /// The event's text.
    pub json: String,
    /// What it is sorted by, to the millisecond.
    pub time: DateTime<Utc>,
    /// What the event is about.
    pub case: Option<String>,
    /// It is eventfan's own activity.
    pub is_activity: bool,
    /// The first record that held it, as [`Position`] displays.
    pub position: Option<String>,
    /// Where a search goes on after it.
    pub cursor: Cursor,
}

/// A place in the history's order. Only the store can read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64, pub i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.0, self.1)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read =
            |(first, second): (&str, &str)| Some(Self(first.parse().ok()?, second.parse().ok()?));
        text.split_once('_')
            .and_then(read)
            .ok_or("expected the `next` of an earlier search")
    }
}

/// Paths to copy into typed fields of the search engine, by type. A value that does not fit is left out.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    /// Numbers, or strings that hold one.
    pub number: List<String>,
    /// Whole numbers of up to 64 bits, or strings that hold one.
    pub integer: List<String>,
    /// RFC 3339 times, dates such as `2025-03-01`, or milliseconds since 1970.
    pub date: List<String>,
    /// `true` or `false`.
    pub boolean: List<String>,
    /// Text to group by.
    pub keyword: List<String>,
}

/// Something that an entry can have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Term {
    /// This word or address in any value, whatever its case and accents.
    Word(String),
    /// Exactly this value at a path such as `data.user.name`, in which lists leave no trace.
    Value {
        /// The keys from the top of the event, joined by dots.
        path: String,
        /// A string's content, or any other scalar as it is written.
        value: String,
    },
    /// This case.
    Case(String),
    /// Being activity, or not.
    Activity(bool),
}

impl Term {
    /// See [`Term::Value`].
    pub fn value(path: &str, value: impl Into<String>) -> Self {
        Self::Value {
            path: path.into(),
            value: value.into(),
        }
    }
}

/// Which entries to find. Every filter that is set must hold.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// At least one term from each of these lists.
    pub terms: Vec<Vec<Term>>,
    /// A type that fits one of these patterns, or any if there are none.
    pub types: Vec<Pattern>,
    /// From this time.
    pub since: Option<DateTime<Utc>>,
    /// Before this time.
    pub until: Option<DateTime<Utc>>,
    /// Written from this time, by the writer's clock.
    pub stored_since: Option<DateTime<Utc>>,
}

/// What to count by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// The event's type.
    Type,
    /// Stretches of this length since 1970, of a millisecond or more.
    Time(Duration),
}

/// What was counted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Group {
    /// A type.
    Type(String),
    /// The start of a stretch of time.
    Time(DateTime<Utc>),
}

/// Stores events once each, and finds them.
#[async_trait]
pub trait History: Send + Sync {
    /// Stores the entries whose keys are new, and says of each entry, in order, whether the history now has it.
    async fn append(&self, entries: &[Entry], fields: &Fields) -> Vec<Result<(), Failure>>;

    /// What the history holds at this moment under each entry's key.
    async fn fetch(&self, entries: &[Entry]) -> Result<Vec<Option<Hit>>, Failure>;

    /// Up to `limit` matches, at most 10,000, newest first. It may not see the last few seconds' writes.
    async fn search(
        &self,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<Hit>, Failure>;

    /// How many match in each group that has any, in the order of the groups.
    async fn count(&self, query: &Query, by: Grouping) -> Result<Vec<(Group, u64)>, Failure>;

    /// Lets searches see every write so far.
    async fn refresh(&self) -> Result<(), Failure>;

    /// Removes what was stored before `time`, and what is dated from [`EARLIEST_REAL_TIME`] to before `time`.
    async fn remove_before(&self, time: DateTime<Utc>) -> Result<(), Failure>;
}
