//! Which topics each sink of a group reads. A new sink is kept from delivering old records that nobody asked for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_engine::{Routing, SinkClient, State};

use super::setup::{Group, Setup};
use crate::kafka::{Edge, Kafka};

/// A new sink does not start unasked on records older than this.
const FRESH: Duration = Duration::from_secs(24 * 3600);

pub struct Plan {
    pub routing: Arc<Routing>,
    /// By sink.
    pub topics: Vec<Vec<String>>,
    /// By sink: some topic is left unread until the config gives a `start`.
    pub lacks_start: Vec<bool>,
}

impl Plan {
    /// By the rules that are in effect now. It tells the operator of each sink that needs a `start`.
    pub async fn make(setup: &Setup, group: &Group) -> Result<Self> {
        let routing = setup.engine.routing();
        let unasked = unasked_history(&setup.kafka, &routing, &group.sinks).await?;
        let mut topics = Vec::new();
        for (sink, unasked) in group.sinks.iter().zip(&unasked) {
            let mut routed = setup.kafka.topics_of(&routing, &sink.name);
            routed.retain(|topic| !unasked.contains(topic.as_str()));
            topics.push(routed);
            if let Some(topic) = unasked.first() {
                ask_for_start(sink, topic);
            }
        }
        Ok(Self {
            routing,
            topics,
            lacks_start: unasked.iter().map(|topics| !topics.is_empty()).collect(),
        })
    }

    pub fn reads(&self, sink: usize, topic: &str) -> bool {
        self.topics[sink].iter().any(|read| read == topic)
    }

    /// The topics that any sink reads.
    pub fn subscription(&self) -> Vec<&str> {
        let all: BTreeSet<_> = self.topics.iter().flatten().map(String::as_str).collect();
        all.into_iter().collect()
    }
}

fn ask_for_start(sink: &SinkClient, topic: &str) {
    let name = &sink.name;
    let now = Utc::now().format("%FT%TZ");
    let request = format!(
        "the sink `{name}` is new to the topic `{topic}`, whose earliest record is over a day old; under [sinks.{name}], \
         set start = \"earliest\" to deliver all of it, or a time such as start = \"{now}\", and restart"
    );
    sink.status.set_error(&request);
    sink.status.now.lock().state = State::Waiting;
    tracing::error!(sink = name, "{request}");
}

/// For each sink, the topics whose old records it would deliver although nobody said so.
pub async fn unasked_history(
    kafka: &Kafka,
    routing: &Routing,
    sinks: &[Arc<SinkClient>],
) -> Result<Vec<BTreeSet<Arc<str>>>> {
    let inspector = kafka.inspector()?;
    let partitions = inspector.partitions(&kafka.routed_topics()).await?;
    // The first record need not lie at the first offset, so it too is found by time.
    let first = inspector
        .offsets(&partitions, Edge::At(DateTime::UNIX_EPOCH))
        .await?;
    let first_fresh = inspector
        .offsets(&partitions, Edge::At(Utc::now() - FRESH))
        .await?;
    let old: Vec<_> = partitions
        .into_iter()
        .filter(|partition| first[partition] < first_fresh[partition])
        .collect();

    let mut unasked = Vec::new();
    for (sink, positions) in sinks.iter().zip(kafka.positions(sinks, &old).await?) {
        let is_told = sink.traits.starts_at_earliest || sink.settings.start.is_some();
        let topics = kafka.topics_of(routing, &sink.name);
        let is_routed =
            |topic: &Arc<str>| !is_told && topics.iter().any(|routed| **routed == **topic);
        let unread = old
            .iter()
            .filter(|partition| !positions.contains_key(partition));
        unasked.push(
            unread
                .map(|partition| partition.topic.clone())
                .filter(is_routed)
                .collect(),
        );
    }
    Ok(unasked)
}
