//! A job's rows in the control table, each named by the job's id.
//!
//! The table has no compare-and-set, so what different people may write at once lies in different rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::Pattern;
use eventfan_core::time::parse_moment_or_ago;
use eventfan_engine::{Partition, Recovered};
use serde::{Deserialize, Deserializer, Serialize};

use crate::control::{Row, Table};
use crate::dead::{Selection, moment};

/// It is written when it is submitted, and once more with its ending.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub actor: String,
    pub submitted: DateTime<Utc>,
    pub work: Work,
    /// The least time between two of its calls.
    pub interval: Option<Duration>,
    pub extent: Extent,
    pub ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", content = "filter", rename_all = "kebab-case")]
pub enum Work {
    Replay(Span),
    DeadReplay(Selection),
    DeadDrop(Selection),
}

/// Which events to send to a sink again.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    /// The sink
    #[arg(long)]
    pub sink: String,
    /// Records written at or after this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(deserialize_with = "required_moment")]
    pub since: DateTime<Utc>,
    /// Records written before this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    #[serde(default, deserialize_with = "moment")]
    pub until: Option<DateTime<Utc>>,
    /// Only events of this type pattern
    #[arg(long = "type", value_name = "PATTERN")]
    #[serde(rename = "type")]
    pub ty: Option<Pattern>,
    /// Only this route's deliveries: its `name`, or else its first pattern
    #[arg(long)]
    pub route: Option<String>,
}

fn required_moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DateTime<Utc>, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse_moment_or_ago(&text).map_err(serde::de::Error::custom)
}

/// What the work came to when it was submitted. Records and letters that come later are no part of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extent {
    /// Letters, or records to read.
    pub total: u64,
    /// How many of those letters would overtake one that stays.
    pub held: u64,
    /// By id.
    pub sinks: BTreeSet<String>,
    /// Those of them that were paused, and are left out.
    pub paused: BTreeSet<String>,
    /// The time of the newest dead letter.
    pub as_of: DateTime<Utc>,
    pub stretches: Vec<Stretch>,
}

/// Offsets of one partition.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ending {
    pub time: DateTime<Utc>,
    pub is_cancelled: bool,
    pub progress: Progress,
}

/// Whoever runs the job writes it, and goes on from what the last one wrote.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Of letters, or of a time range's deliveries.
    pub recovered: Recovered,
    pub dropped: u64,
    /// Letters that stay behind an earlier one.
    pub held: u64,
    /// The first such earlier letter.
    pub obstacle: Option<String>,
    /// Records that are finished.
    pub records: u64,
    /// Why it gave up on a sink, by that one's id. They hold no masked value.
    pub problems: BTreeMap<String, String>,
    /// For each of the job's stretches, an offset and the metadata that a commit would have.
    pub checkpoints: Vec<(i64, String)>,
}

/// Somebody wants the job to end.
#[derive(Serialize, Deserialize)]
pub struct Cancellation {
    pub actor: String,
}

impl Row for Job {
    const KIND: &str = "job";
}

impl Row for Progress {
    const KIND: &str = "progress";
}

impl Row for Cancellation {
    const KIND: &str = "cancellation";
}

impl Job {
    /// `None` once it has ended.
    pub fn unfinished(table: &Table, id: &str) -> Option<Self> {
        table.get::<Self>(id).filter(|job| job.ending.is_none())
    }

    pub fn is_to_be_cancelled(&self, table: &Table) -> bool {
        table.offset_of::<Cancellation>(&self.id).is_some()
    }

    /// Whether it replays, and each sink that it does not leave out is paused now.
    pub fn waits_for_resumption(&self, table: &Table) -> bool {
        let Some(generation) = table.current() else {
            return false;
        };
        let is_paused = |id: &String| {
            let sink = generation.sink(id);
            sink.is_some_and(|sink| table.pause_of(&generation, sink).is_some())
        };
        let mut sinks = self.extent.sinks.difference(&self.extent.paused);
        !matches!(self.work, Work::DeadDrop(_)) && sinks.all(is_paused)
    }

    /// The lowest goes first. A drop must come before any replay of its letters, and a click must not wait for hours.
    pub fn rank(&self) -> u64 {
        match self.work {
            Work::DeadDrop(_) => 0,
            Work::Replay(_) | Work::DeadReplay(_) => self.extent.total + 1,
        }
    }
}

impl Stretch {
    pub fn partition(&self) -> Partition {
        Partition {
            topic: self.topic.as_str().into(),
            number: self.partition,
        }
    }
}
