//! Which topics each sink of a group reads. A sink that is new to one is given its position there.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use eventfan_engine::{Checkpoint, Routing, Skipping, Start, State};
use futures::future::try_join_all;

use super::places::{Place, Surveyor};
use super::setup::{Group, Setup};
use crate::control::{Control, Generation, Known, Outline, Skip, Table};
use crate::kafka::{Commit, Commits, Kafka};

pub struct Plan {
    pub routing: Arc<Routing>,
    pub generation: Generation,
    /// In the group's order.
    pub sinks: Vec<SinkPlan>,
}

pub struct SinkPlan {
    pub outline: Outline,
    /// Those of its topics that it reads. The others are left until it is told where to start.
    pub topics: Vec<String>,
    /// The offset of the row of its skip, if one was in effect.
    pub skip: Option<i64>,
    pub skipping: Option<Skipping>,
    /// A `start` that it waits for.
    starts_at: Option<DateTime<Utc>>,
}

impl Plan {
    /// It tells the operator of each sink that must be told where to start.
    pub async fn make(setup: &Setup, group: &Group, routing: Arc<Routing>) -> Result<Self> {
        let (kafka, control) = (&setup.kafka, &setup.presence.control);
        let generation: Option<Generation> = control.table().get(&routing.generation);
        let generation = generation.context("the control topic has lost this config's row")?;
        let mut sinks = Vec::new();
        for sink in &group.sinks {
            let outline = generation
                .sink(&sink.id)
                .context("the config's row lacks a sink")?;
            sinks.push(SinkPlan {
                outline: outline.clone(),
                topics: outline.topics.clone(),
                skip: control.table().offset_of::<Skip>(&sink.id),
                skipping: None,
                starts_at: match outline.start {
                    Some(Start::At(time)) if time > Utc::now() => Some(time),
                    _ => None,
                },
            });
        }

        let partitions = kafka
            .inspector()?
            .partitions(&kafka.routed_topics())
            .await?;
        let surveyor = Surveyor::new(kafka, control, &generation, partitions).await?;
        let outlines: Vec<_> = sinks.iter().map(|sink| &sink.outline).collect();
        let places = surveyor.places(&outlines).await?;
        for ((sink, client), place) in sinks.iter_mut().zip(&group.sinks).zip(&places) {
            sink.topics
                .retain(|topic| !place.questions.contains_key(&**topic));
            sink.skipping = place.skipping.clone();
            if let Some(question) = place.questions.values().next() {
                client.status.set_error(question);
                client.status.now.lock().state = State::Waiting;
                tracing::error!(sink = client.name, "{question}");
            }
        }
        // The positions come first. So from the moment that a sink is known, a missing one was lost.
        let positions = sinks
            .iter()
            .zip(&places)
            .filter_map(|(sink, place)| first_position(kafka, sink, place));
        let positions: Vec<_> = positions.collect();
        if !positions.is_empty() {
            kafka.commit_for_groups(positions).await?;
        }
        try_join_all(
            sinks
                .iter()
                .map(|sink| make_known(control, &surveyor, sink)),
        )
        .await?;
        Ok(Self {
            routing,
            generation,
            sinks,
        })
    }

    /// The topics that any sink reads.
    pub fn subscription(&self) -> Vec<&str> {
        let topics = self.sinks.iter().flat_map(|sink| &sink.topics);
        let all: BTreeSet<_> = topics.map(String::as_str).collect();
        all.into_iter().collect()
    }

    /// Whether a skip has come or gone since it was made, or a sink's `start` has come.
    pub fn is_outdated(&self, table: &Table) -> bool {
        self.sinks.iter().any(|sink| {
            let has_started = sink.starts_at.is_some_and(|time| time <= Utc::now());
            has_started || table.offset_of::<Skip>(&sink.outline.id) != sink.skip
        })
    }

    /// Whether each sink reads the same topics by the same routes under both.
    pub fn reads_as(&self, other: &Self) -> bool {
        let mut sinks = self.sinks.iter().zip(&other.sinks);
        Arc::ptr_eq(&self.routing, &other.routing)
            && sinks.all(|(one, other)| one.topics == other.topics)
    }

    /// The sinks that have been told to skip since it was made.
    pub fn new_skips(&self, table: &Table) -> Vec<usize> {
        let is_new = |place: &usize| {
            let sink = &self.sinks[*place];
            table.offset_of::<Skip>(&sink.outline.id) > sink.skip
        };
        (0..self.sinks.len()).filter(is_new).collect()
    }
}

impl SinkPlan {
    pub fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|read| read == topic)
    }

    pub fn lacks_start(&self) -> bool {
        self.topics.len() < self.outline.topics.len()
    }
}

/// The group that holds a sink's position, and the beginnings that are to be written there, if there are any.
fn first_position(kafka: &Kafka, sink: &SinkPlan, place: &Place) -> Option<(String, Commits)> {
    let mut commits = Commits::new();
    for (partition, offset) in &place.beginnings {
        if sink.reads(&partition.topic) {
            commits.insert(partition.clone(), Commit::of(&Checkpoint::at(*offset)));
        }
    }
    if commits.is_empty() {
        return None;
    }
    let message = "starting with no committed offset: the sink, topic or partition is new";
    tracing::info!(sink = sink.outline.name, "{message}");
    Some((kafka.position_group(&sink.outline.id), commits))
}

async fn make_known(control: &Control, surveyor: &Surveyor<'_>, sink: &SinkPlan) -> Result<()> {
    let id = &sink.outline.id;
    let partitions = surveyor.partitions_of(&sink.outline);
    for of_topic in partitions.chunk_by(|one, other| one.topic == other.topic) {
        let topic = &*of_topic[0].topic;
        let name = Known::name(id, topic);
        let known = Known {
            topic_id: surveyor.topic_ids[topic].clone(),
            partitions: of_topic.len() as i32,
            start: sink.outline.start,
        };
        let is_news = control.table().get(&name).as_ref() != Some(&known);
        if sink.reads(topic) && is_news {
            control.put(&name, &known).await?;
        }
    }
    Ok(())
}
