//! The two things that a member asks of the broker: surveys and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_engine::Partition;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::group::{CommitRound, Found, Survey, SurveyRequest};
use super::lots::{self, KeyedOrder};
use super::places::{Place, Surveyor};
use super::plan::Plan;
use super::setup::{Group, Setup};
use crate::kafka::{Inspector, partition_list};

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
            let sink = &self.group.sinks[commit.sink].id;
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
            let places = self.find_places(plan, partitions).await?;
            survey.found = self.found_in(plan, &places)?;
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

    async fn find_places(&self, plan: &Plan, partitions: &[Partition]) -> Result<Vec<Place>> {
        let Setup {
            kafka, presence, ..
        } = &*self.setup;
        let surveyor = Surveyor::new(
            kafka,
            &presence.control,
            &plan.generation,
            partitions.into(),
        )
        .await?;
        let outlines: Vec<_> = plan.sinks.iter().map(|sink| &sink.outline).collect();
        surveyor.places(&outlines).await
    }

    /// Fails if a sink has lost its position since the plan was made. The next plan leaves that topic out for it.
    fn found_in(&self, plan: &Plan, places: &[Place]) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for (number, (sink, place)) in self.group.sinks.iter().zip(places).enumerate() {
            let planned = &plan.sinks[number];
            let routes = sink
                .suppresses_repeats()
                .then(|| plan.routing.fingerprint(&sink.name));
            for partition in place
                .partitions()
                .filter(|partition| planned.reads(&partition.topic))
            {
                if let Some(question) = place.questions.get(&partition.topic) {
                    bail!("{question}");
                }
                found.push(Found {
                    sink: number,
                    partition: partition.clone(),
                    commit: place.commits.get(partition).cloned(),
                    beginning: place.beginnings.get(partition).copied().unwrap_or_default(),
                    lot: Default::default(),
                    routes,
                });
            }
        }
        Ok(found)
    }
}
