//! Where each sink stands: at its position, at the end of a skip, or where it is to begin.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use eventfan_engine::{Checkpoint, Offsets, Partition, Skipping, Start};

use super::beginning::{Beginning, Unplaced};
use crate::control::{Control, Generation, Known, Outline, Skip};
use crate::kafka::{Commit, Commits, Edge, Kafka};

/// A sink does not start unasked on records older than this.
const FRESH: TimeDelta = TimeDelta::days(1);
/// A record that is dated further ahead than this is not explained by a clock that is a little off.
const FUTURE: TimeDelta = TimeDelta::hours(1);

/// How one sink stands on the partitions of its topics.
#[derive(Default)]
pub struct Place {
    /// Its positions, moved on by a skip.
    pub commits: Commits,
    /// For the other partitions.
    pub beginnings: Offsets,
    /// By topic: what the sink must be told before it reads any of it.
    pub questions: BTreeMap<Arc<str>, String>,
    pub skipping: Option<Skipping>,
}

impl Place {
    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.commits.keys().chain(self.beginnings.keys())
    }

    /// The partition must be one of its own.
    pub fn checkpoint(&self, partition: &Partition) -> Checkpoint {
        match self.commits.get(partition) {
            Some(commit) => commit.checkpoint(),
            None => Checkpoint::at(self.beginnings[partition]),
        }
    }
}

/// Finds the places of one generation's sinks.
pub struct Surveyor<'a> {
    kafka: &'a Kafka,
    control: &'a Control,
    generation: &'a Generation,
    /// Sorted.
    partitions: Vec<Partition>,
    pub topic_ids: BTreeMap<String, String>,
}

impl<'a> Surveyor<'a> {
    pub async fn new(
        kafka: &'a Kafka,
        control: &'a Control,
        generation: &'a Generation,
        mut partitions: Vec<Partition>,
    ) -> Result<Self> {
        partitions.sort();
        let mut topics: Vec<_> = partitions.iter().map(|one| one.topic.to_string()).collect();
        topics.dedup();
        Ok(Self {
            topic_ids: kafka.topic_ids(topics).await?,
            kafka,
            control,
            generation,
            partitions,
        })
    }

    /// Those of its partitions that the sink's routes can match records of.
    pub fn partitions_of(&self, sink: &Outline) -> Vec<Partition> {
        let read = self.partitions.iter().filter(|one| sink.reads(&one.topic));
        read.cloned().collect()
    }

    pub async fn places(&self, sinks: &[&Outline]) -> Result<Vec<Place>> {
        // The rows come first. A sink is made known after it has got its positions, and a skip is removed after those
        // have passed it. Read the other way round, a new sink could seem to have lost its position.
        let rows: Vec<_> = sinks.iter().map(|sink| self.rows_of(sink)).collect();
        let ids: Vec<_> = sinks.iter().map(|sink| &*sink.id).collect();
        let positions = self.kafka.positions(&ids, &self.partitions).await?;

        let mut places = Vec::new();
        for ((sink, (known, skip)), mut commits) in sinks.iter().zip(rows).zip(positions) {
            commits.retain(|partition, _| sink.reads(&partition.topic));
            let mut place = Place {
                commits,
                ..Place::default()
            };
            if let Some(skip) = skip {
                self.apply_skip(sink, skip, &mut place);
            }
            self.find_beginnings(sink, &known, &mut place).await?;
            places.push(place);
        }
        Ok(places)
    }

    fn rows_of(&self, sink: &Outline) -> (BTreeMap<String, Known>, Option<Skip>) {
        let table = self.control.table();
        let known =
            |topic: &String| Some((topic.clone(), table.get(&Known::name(&sink.id, topic))?));
        (
            sink.topics.iter().filter_map(known).collect(),
            table.get(&sink.id),
        )
    }

    fn apply_skip(&self, sink: &Outline, skip: Skip, place: &mut Place) {
        let mut ends = Offsets::new();
        for partition in self.partitions_of(sink) {
            let skipped = skip.topics.get(&*partition.topic);
            let skipped = skipped.filter(|topic| topic.id == self.topic_ids[&*partition.topic]);
            let Some(&end) = skipped.and_then(|topic| topic.offsets.get(&partition.number)) else {
                continue;
            };
            ends.insert(partition.clone(), end);
            let checkpoint = match place.commits.get(&partition) {
                Some(commit) if commit.offset >= end => continue,
                Some(commit) => commit.checkpoint().skipped_to(end),
                None => Checkpoint::at(end),
            };
            place.commits.insert(partition, Commit::of(&checkpoint));
        }
        place.skipping = Some(Skipping {
            actor: skip.actor,
            ends,
        });
    }

    async fn find_beginnings(
        &self,
        sink: &Outline,
        known: &BTreeMap<String, Known>,
        place: &mut Place,
    ) -> Result<()> {
        let mut unplaced = self.partitions_of(sink);
        unplaced.retain(|partition| !place.commits.contains_key(partition));
        for partitions in unplaced.chunk_by(|one, other| one.topic == other.topic) {
            let topic = &partitions[0].topic;
            let case = Unplaced {
                sink,
                topic,
                topic_id: &self.topic_ids[&**topic],
                is_activity: **topic == self.kafka.activity_topic,
                partition: partitions[0].number,
                known: known.get(&**topic),
                placed_on: place.commits.keys().map(|one| &*one.topic).collect(),
            };
            let beginning = case.beginning(&self.generations());
            let doubt = self.doubt_about(beginning, partitions).await?;
            let edge = match beginning {
                Beginning::Given(Start::At(time)) | Beginning::Since(time) => Edge::At(time),
                _ => Edge::Start,
            };
            let offsets = self.kafka.inspector()?.offsets(partitions, edge).await?;
            place.beginnings.extend(offsets);
            if let Some(doubt) = doubt {
                place
                    .questions
                    .insert(topic.clone(), question(sink, topic, doubt));
            }
        }
        Ok(())
    }

    /// All that have run, the oldest first, and this one even if it has not.
    fn generations(&self) -> Vec<Generation> {
        let mut generations = self.control.table().generations();
        if generations
            .iter()
            .all(|other| other.id != self.generation.id)
        {
            generations.push(self.generation.clone());
        }
        generations
    }

    /// Why the sink must not begin there unasked, if so.
    async fn doubt_about(
        &self,
        beginning: Beginning,
        partitions: &[Partition],
    ) -> Result<Option<&'static str>> {
        let inspector = self.kafka.inspector()?;
        let offsets = async |edge| inspector.offsets(partitions, edge).await;
        // The later place is asked for first, so that a record which is written in between does not lie between them.
        let (to, from, doubt) = match beginning {
            Beginning::Given(Start::At(time)) if time > Utc::now() => {
                return Ok(Some("its `start` has yet to come, and it waits for that"));
            }
            Beginning::Given(_) => return Ok(None),
            Beginning::Lost => return Ok(Some("it has lost its position there")),
            // The first record need not lie at the first offset, so it too is found by time.
            Beginning::EarliestIfFresh => (
                offsets(Edge::At(Utc::now() - FRESH)).await?,
                offsets(Edge::At(DateTime::UNIX_EPOCH)).await?,
                "it is new there, and the earliest record is over a day old",
            ),
            // Kafka finds the first record that is dated late enough, however long ago that was written.
            Beginning::Since(_) => (
                offsets(Edge::End).await?,
                offsets(Edge::At(Utc::now() + FUTURE)).await?,
                "it is new there, and some records are dated in the future",
            ),
        };
        let has_such_records = partitions.iter().any(|one| from[one] < to[one]);
        Ok(has_such_records.then_some(doubt))
    }
}

fn question(sink: &Outline, topic: &str, doubt: &str) -> String {
    let name = &sink.name;
    let now = Utc::now().format("%FT%TZ");
    format!(
        "the sink `{name}` must be told where to start on the topic `{topic}`: {doubt}; run `eventfan skip {name} \
         --until {now}` with the time to go on from, or under [sinks.{name}] set start = \"earliest\" or a time that it has not had before"
    )
}
