//! The cluster as one deployment sees it: its topics, its groups, and clients for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use eventfan_core::ConfigError;
use eventfan_engine::{Checkpoint, Offsets, Partition, Routing, SinkClient};
use parking_lot::Mutex;

use super::clients::Clients;
use super::group_admin::Commits;
use super::inspector::Inspector;
use super::positions::Edge;
use crate::config::Config;

pub struct Kafka {
    pub clients: Arc<Clients>,
    pub input_topics: Vec<String>,
    pub activity_topic: String,
    pub dead_topic: String,
    pub parked_topic: String,
    group_prefix: String,
    /// Made on first use, since many commands never connect.
    inspector: Mutex<Option<Inspector>>,
}

impl Kafka {
    /// Checks the settings, and connects to nothing.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            clients: Arc::new(Clients::new(&config.kafka)?),
            input_topics: config.kafka.topics.to_vec(),
            activity_topic: config.activity_topic(),
            dead_topic: config.dead_topic(),
            parked_topic: config.parked_topic(),
            group_prefix: config.name.clone(),
            inspector: Mutex::default(),
        })
    }

    /// The consumer group in which workers share out the partitions, for the sinks with this `group`.
    ///
    /// No name of a sink or group holds a dot, so none of these names can be another's.
    pub fn group(&self, group: &str) -> String {
        format!("{}.{group}.workers", self.group_prefix)
    }

    /// The group whose offsets are a sink's position. It never has members.
    pub fn position_group(&self, sink: &str) -> String {
        format!("{}.{sink}.position", self.group_prefix)
    }

    /// The group whose offsets are a copy of that, for Kafka's tools.
    ///
    /// It cannot be the position itself. Release 0.1 read in it, and the broker drops all offsets of a group that has
    /// had members a week after the last one left, however fresh they are.
    pub fn copy_group(&self, sink: &str) -> String {
        format!("{}.{sink}", self.group_prefix)
    }

    /// The groups that the workers of these sinks join or commit to.
    pub fn groups_of(&self, routing: &Routing, sinks: &[Arc<SinkClient>]) -> Vec<String> {
        let mut groups = BTreeSet::new();
        for sink in sinks {
            if !self.topics_of(routing, &sink.name).is_empty() {
                groups.insert(self.group(&sink.settings.group));
                groups.insert(self.copy_group(&sink.name));
                groups.insert(self.position_group(&sink.name));
            }
        }
        groups.into_iter().collect()
    }

    /// Fails if the broker denies access to one of these groups.
    pub async fn check_groups(&self, groups: &[String]) -> Result<()> {
        let inspector = self.inspector()?;
        let partitions = inspector.partitions(&self.input_topics).await?;
        let commits = inspector
            .commits_of_groups(groups.to_vec(), &partitions)
            .await;
        commits
            .map(drop)
            .context("cannot read the consumer groups that `eventfan check --live` lists")
    }

    /// The client library demands a group's name even for reading outside one. It is neither joined nor committed to.
    pub fn reader_group(&self) -> String {
        self.copy_group("_reader")
    }

    /// The input topics and the activity topic.
    pub fn routed_topics(&self) -> Vec<String> {
        self.input_topics
            .iter()
            .chain([&self.activity_topic])
            .cloned()
            .collect()
    }

    /// The topics that a sink's routes can match records of.
    pub fn topics_of(&self, routing: &Routing, sink: &str) -> Vec<String> {
        let mut topics = Vec::new();
        if routing.reads(sink, false) {
            topics.extend_from_slice(&self.input_topics);
        }
        if routing.reads(sink, true) {
            topics.push(self.activity_topic.clone());
        }
        topics
    }

    /// For questions that concern no group.
    pub fn inspector(&self) -> Result<Inspector> {
        let mut inspector = self.inspector.lock();
        if let Some(inspector) = &*inspector {
            return Ok(inspector.clone());
        }
        Ok(inspector
            .insert(Inspector::without_group(self.clients.consumer(None, &[])?))
            .clone())
    }

    /// Each sink's position on those of the partitions where it has one.
    ///
    /// A copy that this release did not write counts for more: it is where an earlier release stopped, or where
    /// somebody has moved the sink with Kafka's tools.
    pub async fn positions(
        &self,
        inspector: &Inspector,
        sinks: &[Arc<SinkClient>],
        partitions: &[Partition],
    ) -> Result<Vec<Commits>> {
        let groups_of =
            |sink: &Arc<SinkClient>| [self.position_group(&sink.name), self.copy_group(&sink.name)];
        let mut found = inspector
            .commits_of_groups(sinks.iter().flat_map(groups_of).collect(), partitions)
            .await?;
        let mut positions = Vec::new();
        for sink in sinks {
            let [mut own, copies] =
                groups_of(sink).map(|group| found.remove(&group).unwrap_or_default());
            for (partition, copy) in copies {
                if !Checkpoint::is_current(&copy.metadata) || !own.contains_key(&partition) {
                    own.insert(partition, copy);
                }
            }
            positions.push(own);
        }
        Ok(positions)
    }

    /// How many workers run the sinks of a group, if the broker will say.
    pub async fn workers_in(&self, group: &str) -> Option<usize> {
        let members = self
            .inspector()
            .ok()?
            .members(vec![self.group(group)])
            .await;
        members.ok()?.into_values().next()
    }

    /// Where these topics end now.
    pub async fn ends_of(&self, topics: &[String]) -> Result<Offsets> {
        let inspector = self.inspector()?;
        inspector
            .offsets(&inspector.partitions(topics).await?, Edge::End)
            .await
    }
}
