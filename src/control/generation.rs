//! A config, as those who do not have its file need to know it.

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_engine::{Routing, SinkClient, Start};
use serde::{Deserialize, Serialize};

use super::rows::Row;
use crate::kafka::Kafka;

/// The row is written by the first worker that runs the config.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generation {
    /// See [`Routing::generation`]. It is the row's name too.
    pub id: String,
    /// One more than that of any generation that the deployment had seen before. So no clock decides which is newer.
    pub number: u64,
    /// When the config first ran.
    pub since: DateTime<Utc>,
    /// The deployment had never run before that.
    pub is_first: bool,
    pub sinks: Vec<Outline>,
}

/// A sink, without its secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub name: String,
    pub id: String,
    pub kind: String,
    pub group: String,
    /// Those that its routes can match records of.
    pub topics: Vec<String>,
    /// A lookup or another sink calls it.
    pub is_called: bool,
    /// The config says so.
    pub is_paused: bool,
    pub start: Option<Start>,
    /// See [`Traits::starts_at_earliest`](eventfan_core::Traits::starts_at_earliest).
    pub starts_at_earliest: bool,
}

impl Row for Generation {
    const KIND: &str = "generation";
}

impl Generation {
    /// The row that this config gets if it has not run before.
    pub fn of(kafka: &Kafka, routing: &Routing, number: u64, is_first: bool) -> Self {
        let outline = |sink: &SinkClient| Outline {
            name: sink.name.clone(),
            id: sink.id.clone(),
            kind: sink.settings.kind.clone(),
            group: sink.settings.group.clone(),
            topics: kafka.topics_of(routing, &sink.name),
            is_called: routing.called.contains(&sink.name),
            is_paused: routing.paused.contains(&sink.name),
            start: sink.settings.start,
            starts_at_earliest: sink.traits.starts_at_earliest,
        };
        Self {
            id: routing.generation.clone(),
            number,
            since: routing.loaded_at,
            is_first,
            sinks: routing.sinks.iter().map(|sink| outline(sink)).collect(),
        }
    }

    /// Whether some worker has left traces outside the control table, as those of release 0.1 did.
    pub async fn has_predecessor(kafka: &Kafka, routing: &Routing) -> Result<bool> {
        let ids: Vec<_> = routing.sinks.iter().map(|sink| &*sink.id).collect();
        let ends = kafka.ends_of(&kafka.routed_topics()).await?;
        let partitions: Vec<_> = ends.into_keys().collect();
        let positions = kafka.positions(&ids, &partitions).await?;
        if positions.iter().any(|commits| !commits.is_empty()) {
            return Ok(true);
        }
        // Every sink may have been renamed. But a `pause` before the first run is activity too, and leaves a row.
        let is_written = async |topic: &String| {
            let ends = kafka.ends_of(std::slice::from_ref(topic)).await?;
            anyhow::Ok(ends.values().any(|end| *end > 0))
        };
        Ok(is_written(&kafka.activity_topic).await? && !is_written(&kafka.control_topic).await?)
    }

    /// By name, or by the name that it first had.
    pub fn sink(&self, name: &str) -> Option<&Outline> {
        let mut sinks = self.sinks.iter();
        sinks.find(|sink| sink.name == name || sink.id == name)
    }
}

impl Outline {
    pub fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|read| read == topic)
    }
}
