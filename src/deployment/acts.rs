//! Pauses, resumes and skips. Each is a row that every worker obeys, and an event in the history.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use eventfan_core::{ConfigError, settings};
use eventfan_engine::{Engine, Offsets, Partition, UnknownSink};
use serde::Serialize;
use serde_json::{Value, json};

use crate::consumer::{Place, Surveyor};
use crate::control::{Control, Generation, Outline, Pause, Skip, SkippedTopic};
use crate::kafka::{Edge, Kafka};
use crate::parked::ParkedIndex;

/// A time that is ahead by less than this was meant as now.
const CLOCK_ERROR: TimeDelta = TimeDelta::minutes(1);

/// Somebody who acts on the deployment.
pub struct Operator<'a> {
    pub name: &'a str,
    pub kafka: &'a Kafka,
    pub control: &'a Control,
    pub engine: &'a Engine,
}

/// What a skip passes over, going by the sink's commits. A running sink may deliver some of it first.
#[derive(Default, Serialize)]
pub struct Skipped {
    pub records: u64,
    /// Parked deliveries of earlier records. They become dead letters.
    pub parked: usize,
    pub ranges: Vec<SkippedRange>,
    /// The sink had been waiting to be told where to start.
    pub gives_start: bool,
}

#[derive(Serialize)]
pub struct SkippedRange {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    /// The offset at which the sink goes on.
    pub to: i64,
}

impl Operator<'_> {
    /// Says whether that changed anything.
    pub async fn set_paused(&self, sink: &str, is_paused: bool) -> Result<bool> {
        let (generation, sink) = self.find(sink).await?;
        let was_paused = self.control.table().pause_of(&generation, &sink).is_some();
        let row: Option<Pause> = self.control.table().get(&sink.id);
        let is_so_already = match is_paused {
            // A pause that only the config asks for would end with that config.
            true => row.is_some_and(|row| row.is_paused),
            false => !was_paused,
        };
        if is_so_already {
            return Ok(false);
        }
        self.kafka.ensure_own_topics().await?;
        let pause = Pause {
            is_paused,
            actor: self.name.into(),
            time: Utc::now(),
            generation: generation.id,
        };
        self.control.put(&sink.id, &pause).await?;
        let kind = if is_paused {
            "sink.paused"
        } else {
            "sink.resumed"
        };
        self.record(kind, &sink, json!({})).await?;
        Ok(true)
    }

    /// Has the sink go on from the first record that is dated `until` or later, on each partition.
    pub async fn skip(
        &self,
        sink: &str,
        until: DateTime<Utc>,
        is_dry_run: bool,
    ) -> Result<Skipped> {
        if until > Utc::now() + CLOCK_ERROR {
            let message = "that time has yet to come; pause the sink, and skip when it has";
            return Err(ConfigError::new(message).at("until").into());
        }
        let (generation, sink) = self.find(sink).await?;
        let inspector = self.kafka.inspector()?;
        let partitions = inspector.partitions(&sink.topics).await?;
        let mut ends = inspector.offsets(&partitions, Edge::At(until)).await?;
        let surveyor = Surveyor::new(self.kafka, self.control, &generation, partitions).await?;
        let place = surveyor.places(&[&sink]).await?.remove(0);

        for (partition, end) in &mut ends {
            *end = end_of_skip(&place, partition, *end);
        }
        let skipped = Skipped {
            parked: self.count_parked(&sink, &ends).await?,
            ..Skipped::records_before(&ends, &place)
        };
        if is_dry_run || skipped.is_nothing() {
            return Ok(skipped);
        }

        let mut topics = BTreeMap::new();
        for (partition, end) in ends {
            let topic = topics
                .entry(partition.topic.to_string())
                .or_insert_with_key(|topic| SkippedTopic {
                    id: surveyor.topic_ids[topic].clone(),
                    offsets: BTreeMap::new(),
                });
            topic.offsets.insert(partition.number, end);
        }
        self.kafka.ensure_own_topics().await?;
        let actor = self.name.into();
        self.control.put(&sink.id, &Skip { actor, topics }).await?;
        let mut data = json!(skipped);
        data["until"] = json!(until);
        self.record("sink.skipped", &sink, data).await?;
        Ok(skipped)
    }

    /// The sink as the workers know it. Our own config counts only if none runs.
    pub async fn find(&self, name: &str) -> Result<(Generation, Outline)> {
        self.control.catch_up().await?;
        let generation = self
            .control
            .generation_in_effect(&self.engine.routing())
            .await?;
        let names = generation.sinks.iter().map(|sink| &sink.name);
        let sink = generation.sink(name).cloned();
        let sink = sink.ok_or_else(|| UnknownSink(settings::unknown("sink", name, names)))?;
        Ok((generation, sink))
    }

    async fn count_parked(&self, sink: &Outline, ends: &Offsets) -> Result<usize> {
        let mut index = ParkedIndex::new(self.kafka, Some(sink.id.clone()))?;
        index.catch_up(self.kafka, self.engine.sinks()).await?;
        index.count_before(&sink.id, ends)
    }

    async fn record(&self, kind: &str, sink: &Outline, mut data: Value) -> Result<()> {
        data["sink"] = sink.name.clone().into();
        data["actor"] = self.name.into();
        let journal = &self.engine.journal;
        let recorded = journal.emit(&journal.activity(kind, data), 0).await;
        recorded.context("it is in effect, but could not be written to the history")
    }
}

/// Where a skip to the offset `wanted` ends, on one of the sink's partitions.
fn end_of_skip(place: &Place, partition: &Partition, wanted: i64) -> i64 {
    if place.questions.contains_key(&partition.topic) {
        return wanted;
    }
    // An answer to where a sink starts on one topic must not cost it the backlog of another.
    let wanted = if place.questions.is_empty() {
        wanted
    } else {
        0
    };
    // A skip never moves a sink back: not before where it is to begin, nor before the end of an earlier skip.
    let beginning = place.beginnings.get(partition);
    let earlier = place
        .skipping
        .as_ref()
        .and_then(|skipping| skipping.ends.get(partition));
    beginning
        .into_iter()
        .chain(earlier)
        .copied()
        .fold(wanted, i64::max)
}

impl Skipped {
    pub fn is_nothing(&self) -> bool {
        self.records == 0 && self.parked == 0 && !self.gives_start
    }

    fn records_before(ends: &Offsets, place: &Place) -> Self {
        let mut skipped = Self {
            gives_start: !place.questions.is_empty(),
            ..Self::default()
        };
        for (partition, &end) in ends {
            let checkpoint = place.checkpoint(partition);
            let records = checkpoint.unfinished_before(end);
            if records > 0 {
                skipped.records += records;
                skipped.ranges.push(SkippedRange {
                    topic: partition.topic.to_string(),
                    partition: partition.number,
                    from: checkpoint.offset(),
                    to: end,
                });
            }
        }
        skipped
    }
}
