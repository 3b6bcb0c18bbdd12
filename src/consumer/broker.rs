//! The two things that a member asks of the broker: surveys and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_engine::{Partition, Start};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::group::{CommitRound, Found, Survey, SurveyRequest};
use super::lots::{self, KeyedOrder};
use super::plan::Plan;
use super::setup::{Group, Setup};
use crate::kafka::{Edge, Inspector, partition_list};

/// A partition that has just been made or moved takes a moment to answer. After this long, the consumer starts over.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(10);
const SURVEY_RETRY: Duration = Duration::from_millis(200);

/// A survey, and the orders that wait for whoever holds its partitions.
pub type Surveyed = (Survey, Vec<KeyedOrder>);

/// Asks on behalf of one member.
#[derive(Clone)]
pub struct Broker {
    pub setup: Arc<Setup>,
    pub group: Arc<Group>,
    /// It asks through the member's own client.
    pub inspector: Inspector,
}

impl Broker {
    pub async fn survey(self, plan: Arc<Plan>, request: SurveyRequest) -> Result<Surveyed> {
        let deadline = Instant::now() + SURVEY_TIMEOUT;
        loop {
            match self.survey_once(&plan, &request).await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(SURVEY_RETRY).await,
                survey => return survey,
            }
        }
    }

    /// Gives the partitions whose commit had vanished.
    pub async fn commit(self, round: Arc<CommitRound>) -> Result<BTreeSet<Partition>> {
        let partitions: Vec<_> = round
            .partitions
            .iter()
            .map(|entry| entry.partition.clone())
            .collect();
        let found = self.inspector.committed(&partitions).await?;
        let vanished = round.vanished(|partition| found.contains_key(partition));

        let kafka = &self.setup.kafka;
        let mut commits = Vec::new();
        for commit in &round.sinks {
            let entries = commit
                .entries
                .iter()
                .filter(|entry| !vanished.contains(&entry.partition));
            let positions: BTreeMap<_, _> = entries
                .map(|entry| (entry.partition.clone(), entry.commit()))
                .collect();
            if positions.is_empty() {
                continue;
            }
            let sink = &self.group.sinks[commit.sink].name;
            commits.extend(
                commit
                    .is_copied
                    .then(|| (kafka.copy_group(sink), positions.clone())),
            );
            commits.push((kafka.position_group(sink), positions));
        }
        if !commits.is_empty() {
            let entries = round
                .partitions
                .iter()
                .filter(|entry| !vanished.contains(&entry.partition));
            let list = partition_list(
                entries.map(|entry| (&entry.partition, Offset::Offset(entry.offset))),
            );
            let consumer = self.inspector.consumer.clone();
            tokio::task::spawn_blocking(move || consumer.commit(&list, CommitMode::Sync)).await??;
            kafka.commit_for_groups(commits).await?;
        }
        Ok(vanished)
    }

    async fn survey_once(&self, plan: &Plan, request: &SurveyRequest) -> Result<Surveyed> {
        let partitions = &request.partitions;
        let mut survey = Survey::default();
        // Positions come first, so that none can lie beyond the ends, or count on a row that has not been read.
        if request.read.is_none() {
            survey.with_commit = self
                .inspector
                .committed(partitions)
                .await?
                .into_keys()
                .collect();
            survey.found = self.find_positions(plan, partitions).await?;
        }
        survey.bounds = self.inspector.bounds(partitions).await?;
        let of_earlier_members = || survey.found.iter().filter_map(Found::read_so_far).collect();
        let read = request.read.clone().unwrap_or_else(of_earlier_members);
        survey.cuts = self.setup.kafka.find_cuts(&read, &survey.bounds).await?;
        let orders = match request.read {
            None => lots::load(&self.setup, &self.group, plan, &mut survey).await?,
            Some(_) => Vec::new(),
        };
        Ok((survey, orders))
    }

    async fn find_positions(&self, plan: &Plan, partitions: &[Partition]) -> Result<Vec<Found>> {
        let sinks = &self.group.sinks;
        let positions = self.setup.kafka.positions(sinks, partitions).await?;
        let starts = self.inspector.offsets(partitions, Edge::Start).await?;
        let mut found = Vec::new();
        for (place, (sink, mut commits)) in sinks.iter().zip(positions).enumerate() {
            let beginnings = match sink.settings.start {
                Some(Start::At(time)) => {
                    &self.inspector.offsets(partitions, Edge::At(time)).await?
                }
                _ => &starts,
            };
            let routes = sink
                .suppresses_repeats()
                .then(|| plan.routing.fingerprint(&sink.name));
            for partition in partitions
                .iter()
                .filter(|partition| plan.reads(place, &partition.topic))
            {
                found.push(Found {
                    sink: place,
                    partition: partition.clone(),
                    commit: commits.remove(partition),
                    beginning: beginnings[partition],
                    lot: Default::default(),
                    routes,
                });
            }
        }
        Ok(found)
    }
}
