//! Compares what Kafka retains for an audit sink with the history.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_audit::{Audit, Finding};
use eventfan_core::{Delivery, FailureKind, Position};
use eventfan_decode::Record;
use eventfan_engine::{Offsets, Partition, Planned, Router, Start};
use serde::Serialize;

use crate::app::App;
use crate::kafka::{Edge, Reader};

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;

/// An event that the history lacks, or holds otherwise.
#[derive(Serialize)]
pub struct Difference {
    pub finding: Finding,
    pub source: String,
    pub id: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub position: String,
    pub repaired: bool,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub checked: u64,
    pub missing: u64,
    pub altered: u64,
    pub repaired: u64,
    /// Not there, but a running worker has yet to reach them.
    pub pending: u64,
    /// Not there, and older than `retain`.
    pub expired: u64,
    /// The time of the oldest record that was read, by topic.
    pub back_to: BTreeMap<Arc<str>, DateTime<Utc>>,
    /// The topics of which nothing could be checked, and why.
    pub unchecked: BTreeMap<Arc<str>, Unchecked>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unchecked {
    /// It has held records, and Kafka retains none of them.
    AllRemoved,
    /// It has never held a record.
    Empty,
    /// All of its records are older than `--since`, or than the sink's `start`.
    NoneInRange,
}

pub struct Verification {
    pub summary: Summary,
    /// How many records have been read.
    pub read: u64,
    pub reader: Reader,
    app: Arc<App>,
    audit: Arc<Audit>,
    router: Router,
    /// How far the sink has come, if a worker is running it.
    committed: Option<Offsets>,
    repair: bool,
}

impl Verification {
    pub async fn start(
        app: &Arc<App>,
        (name, audit): (&str, Arc<Audit>),
        since: Option<DateTime<Utc>>,
        repair: bool,
    ) -> Result<Self> {
        app.kafka.check_input_topics().await?;
        let start = match app.engine.sinks().named(name)?.settings.start {
            Some(Start::At(time)) => Some(time),
            _ => None,
        };
        let reader = app
            .kafka
            .reader(&app.topics_of(name), since.max(start))
            .await?;
        let partitions: Vec<_> = reader
            .ranges
            .iter()
            .map(|(partition, _)| partition.clone())
            .collect();
        let sinks = vec![app.engine.sinks().named(name)?.clone()];
        let commits = app
            .kafka
            .positions(&[&sinks[0].id], &partitions)
            .await?
            .remove(0);
        let committed: Offsets = commits
            .into_iter()
            .map(|(partition, commit)| (partition, commit.offset))
            .collect();
        let is_behind = reader.ranges.iter().any(|(partition, range)| {
            range.end > committed.get(partition).copied().unwrap_or(range.start)
        });
        let is_running = is_behind && is_read_for(app, &sinks[0].id).await?;
        app.store.refresh().await?;
        Ok(Self {
            summary: Summary {
                unchecked: unchecked_topics(app, &reader).await?,
                ..Summary::default()
            },
            read: 0,
            reader,
            app: app.clone(),
            audit,
            router: Router::new(app.engine.routing(), sinks),
            committed: is_running.then_some(committed),
            repair,
        })
    }

    /// The differences in the next batch of records, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Difference>>> {
        let read = self.read;
        let deliveries = self.next_batch().await?;
        let mut differences = Vec::new();
        let mut missing = Vec::new();
        for (delivery, finding) in deliveries.iter().zip(self.audit.verify(&deliveries).await?) {
            let event = delivery.event();
            let position = delivery.position.as_ref().expect("it was read from Kafka");
            self.summary.checked += 1;
            match finding {
                Finding::Intact => {}
                Finding::Expired => self.summary.expired += 1,
                Finding::Missing if self.is_pending(position) => self.summary.pending += 1,
                Finding::Missing | Finding::Altered => {
                    let is_missing = finding == Finding::Missing;
                    if is_missing {
                        self.summary.missing += 1;
                    } else {
                        self.summary.altered += 1;
                    }
                    let repaired = is_missing && self.repair;
                    if repaired {
                        missing.push(delivery);
                    }
                    let [source, id, ty] =
                        [event.source(), event.id(), event.ty()].map(str::to_owned);
                    differences.push(Difference {
                        finding,
                        source,
                        id,
                        ty,
                        position: position.to_string(),
                        repaired,
                    });
                }
            }
        }
        for verdict in self.audit.keep(missing).await {
            verdict.map_err(|failure| failure.context("cannot repair"))?;
            self.summary.repaired += 1;
        }
        Ok((self.read > read).then_some(differences))
    }

    async fn next_batch(&mut self) -> Result<Vec<Delivery>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            let plan = |record: &Record, position: Position| {
                (plan(&self.app, &mut self.router, record), position)
            };
            let Some((plan, position)) = self.reader.next(plan).await? else {
                break;
            };
            self.read += 1;
            if let Some(time) = position.timestamp {
                let oldest = self
                    .summary
                    .back_to
                    .entry(position.topic.clone())
                    .or_insert(time);
                *oldest = time.min(*oldest);
            }
            for planned in plan {
                // A condition that fails on the event made it a dead letter, which is no entry.
                let holds = planned.holds().await.or_else(|failure| match failure.kind {
                    FailureKind::Reject => Ok(false),
                    _ => Err(failure),
                });
                if holds? {
                    bytes += planned.delivery.event().size();
                    batch.push(Delivery {
                        position: Some(position.clone()),
                        ..planned.delivery
                    });
                }
            }
        }
        Ok(batch)
    }

    fn is_pending(&self, position: &Position) -> bool {
        let partition = Partition {
            topic: position.topic.clone(),
            number: position.partition,
        };
        self.committed.as_ref().is_some_and(|commits| {
            commits
                .get(&partition)
                .is_none_or(|next| position.offset >= *next)
        })
    }
}

/// Whether a live worker reads for the sink.
async fn is_read_for(app: &App, sink: &str) -> Result<bool> {
    app.control.connect_and_listen().await?;
    let table = app.control.table();
    let mut reports = table
        .live_workers()
        .filter_map(|worker| worker.sinks.get(sink));
    Ok(reports.any(|report| report.group.is_some()))
}

async fn unchecked_topics(app: &App, reader: &Reader) -> Result<BTreeMap<Arc<str>, Unchecked>> {
    let mut unchecked = BTreeMap::new();
    for ranges in reader.ranges.chunk_by(|(a, _), (b, _)| a.topic == b.topic) {
        if ranges.iter().any(|(_, range)| !range.is_empty()) {
            continue;
        }
        let partitions: Vec<_> = ranges
            .iter()
            .map(|(partition, _)| partition.clone())
            .collect();
        let starts = app
            .kafka
            .inspector()?
            .offsets(&partitions, Edge::Start)
            .await?;
        let why = if ranges.iter().all(|(_, range)| range.end == 0) {
            Unchecked::Empty
        } else if ranges
            .iter()
            .all(|(partition, range)| starts[partition] >= range.end)
        {
            Unchecked::AllRemoved
        } else {
            Unchecked::NoneInRange
        };
        unchecked.insert(partitions[0].topic.clone(), why);
    }
    Ok(unchecked)
}

fn plan(app: &App, router: &mut Router, record: &Record) -> Vec<Planned> {
    let (decoded, is_activity) = router.decode(&app.engine.decoders, record);
    decoded
        .events
        .into_iter()
        .flat_map(|event| router.plan(event, is_activity))
        .collect()
}
