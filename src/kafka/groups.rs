//! A deployment's consumer groups: their names, their members, and the sinks' positions in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use eventfan_engine::{Checkpoint, Partition, Routing, SinkClient};
use rdkafka::client::NativeClient;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::cluster::Kafka;
use super::group_admin::{self, Commits};

impl Kafka {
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
        let commits = self.commits_of_groups(groups.to_vec(), &partitions).await;
        commits
            .map(drop)
            .context("cannot read the consumer groups that `eventfan check --live` lists")
    }

    /// The client library demands a group's name even for reading outside one. It is neither joined nor committed to.
    pub fn reader_group(&self) -> String {
        self.copy_group("_reader")
    }

    /// Each sink's position on those of the partitions where it has one.
    ///
    /// A copy that this release did not write counts for more: it is where an earlier release stopped, or where
    /// somebody has moved the sink with Kafka's tools.
    pub async fn positions(
        &self,
        sinks: &[Arc<SinkClient>],
        partitions: &[Partition],
    ) -> Result<Vec<Commits>> {
        let groups_of =
            |sink: &Arc<SinkClient>| [self.position_group(&sink.name), self.copy_group(&sink.name)];
        let mut found = self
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
        let members = self.members(vec![self.group(group)]).await;
        members.ok()?.into_values().next()
    }

    /// How many consumers are in each group.
    pub async fn members(&self, groups: Vec<String>) -> Result<BTreeMap<String, usize>> {
        self.ask_coordinators(move |client| group_admin::count_members(client, &groups))
            .await
    }

    /// Writes the commits of groups that have no members.
    pub async fn commit_for_groups(&self, commits: Vec<(String, Commits)>) -> Result<()> {
        self.ask_coordinators(move |client| group_admin::write_commits(client, &commits))
            .await
    }

    async fn commits_of_groups(
        &self,
        groups: Vec<String>,
        partitions: &[Partition],
    ) -> Result<BTreeMap<String, Commits>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let partitions = partitions.to_vec();
        self.ask_coordinators(move |client| group_admin::read_commits(client, &groups, &partitions))
            .await
    }

    /// The client is replaced after any failure. It would go on asking a broker that is no longer the group's
    /// coordinator, and could still send a commit that has been given up.
    async fn ask_coordinators<T: Send + 'static>(
        &self,
        request: impl FnOnce(&NativeClient) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ask = |consumer: &BaseConsumer<_>| Ok(request(consumer.client().native_client()));
        let answer = self.inspector()?.ask(ask).await?;
        answer.inspect_err(|_| self.discard_inspector())
    }
}
