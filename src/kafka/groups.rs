//! A deployment's consumer groups: their names, their members, and the sinks' positions in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use eventfan_engine::{Checkpoint, Partition, Routing, SinkClient};
use rdkafka::client::NativeClient;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::cluster::Kafka;
use super::group_admin::{self, Commits, CoordinatorBusy};
use super::inspector::TIMEOUT;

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
                groups.insert(self.copy_group(&sink.id));
                groups.insert(self.position_group(&sink.id));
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

    /// The position of each sink, given by its id, on those of the partitions where it has one.
    ///
    /// A copy that this release did not write counts for more: it is where an earlier release stopped, or where
    /// somebody has moved the sink with Kafka's tools.
    pub async fn positions(
        &self,
        sinks: &[&str],
        partitions: &[Partition],
    ) -> Result<Vec<Commits>> {
        let groups_of = |sink: &&str| [self.position_group(sink), self.copy_group(sink)];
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

    /// How many consumers are in each group.
    pub async fn members(&self, groups: Vec<String>) -> Result<BTreeMap<String, usize>> {
        self.ask_patiently(move |client| group_admin::count_members(client, &groups))
            .await
    }

    /// By topic.
    pub async fn topic_ids(&self, topics: Vec<String>) -> Result<BTreeMap<String, String>> {
        let Some(topic) = topics.first() else {
            return Ok(BTreeMap::new());
        };
        // Asking the controller would wait in vain on a broker that names none.
        let broker = self.inspector()?.any_broker(topic).await?;
        let broker = broker.context("Kafka names no broker")?;
        self.ask_patiently(move |client| group_admin::topic_ids(client, broker, &topics))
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
        self.ask_patiently(move |client| group_admin::read_commits(client, &groups, &partitions))
            .await
    }

    /// Waits for a coordinator that is busy, as each is for a moment after a broker has started.
    async fn ask_patiently<T: Send + 'static>(
        &self,
        question: impl FnOnce(&NativeClient) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.ask_coordinators(question.clone()).await {
                Err(error) if error.is::<CoordinatorBusy>() && Instant::now() < deadline => {
                    tokio::time::sleep(TIMEOUT / 50).await;
                }
                answer => return answer,
            }
        }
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
