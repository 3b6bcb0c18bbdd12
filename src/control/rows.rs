//! What operators and workers have settled about a sink. Each row is named by the sink's id.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use eventfan_engine::Start;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A kind of row. Its key in the topic is `<KIND>/<name>`.
pub trait Row: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// The latest `pause` or `resume`.
#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub is_paused: bool,
    pub actor: String,
    pub time: DateTime<Utc>,
    /// A `resume` overrules `paused = true` in the config of this generation, and of no other.
    pub generation: String,
}

impl Row for Pause {
    const KIND: &str = "pause";
}

/// A `skip` that some position has yet to reach. It is removed once all have.
#[derive(Serialize, Deserialize)]
pub struct Skip {
    pub actor: String,
    pub topics: BTreeMap<String, SkippedTopic>,
}

#[derive(Serialize, Deserialize)]
pub struct SkippedTopic {
    /// The offsets mean nothing in a topic that has been made anew since.
    pub id: String,
    /// Where the sink goes on, by partition.
    pub offsets: BTreeMap<i32, i64>,
}

impl Row for Skip {
    const KIND: &str = "skip";
}

/// A sink has been given a position on a topic. The name is `<sink>/<topic>`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Known {
    pub topic_id: String,
    /// How many partitions the topic had.
    pub partitions: i32,
    /// What the config said while the sink had that position. It is no answer to where a lost one should go on.
    pub start: Option<Start>,
}

impl Known {
    pub fn name(sink: &str, topic: &str) -> String {
        format!("{sink}/{topic}")
    }
}

impl Row for Known {
    const KIND: &str = "known";
}
