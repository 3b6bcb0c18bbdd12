//! What Kafka holds: the records, who owns each partition, the sinks' positions and their parked deliveries.

use std::collections::BTreeMap;
use std::time::Instant;

use eventfan_core::Event;
use eventfan_engine::{Lot, Partition};

use super::log::{Id, Log};
use super::setup::{Setup, TOPICS};
use crate::consumer::group::messages::{Found, Survey, SurveyRequest};
use crate::kafka::{Bounds, Commit};

pub struct Cluster {
    pub partitions: Vec<Stored>,
    /// By id. Those that Kafka no longer has stay here.
    pub records: Vec<Record>,
}

#[derive(Clone)]
pub struct Record {
    pub partition: usize,
    pub offset: i64,
    pub key: u64,
    pub event: Event,
    /// The record that first brought its event. That is itself, unless a producer sent the event again.
    pub original: Id,
    /// Until then it is a bad event, which every receiver fails.
    pub fails_until: Instant,
}

pub struct Stored {
    pub partition: Partition,
    pub log: Log,
    pub owner: Option<usize>,
    pub has_group_commit: bool,
    /// By sink.
    pub sinks: Vec<SinkRows>,
    /// Something has happened after which a delivery may be made again.
    pub may_repeat: bool,
    /// Something has happened after which an event that is sent again may not be recognised.
    pub may_forget: bool,
}

#[derive(Default, Clone)]
pub struct SinkRows {
    pub position: Option<Commit>,
    pub copy: Option<Commit>,
    /// Each parked delivery's slip as JSON, by offset and mark.
    pub parked: BTreeMap<(i64, u64), String>,
}

impl Cluster {
    pub fn new(sinks: usize) -> Self {
        let stored = |(number, topic): (i32, &str)| Stored {
            partition: Partition {
                topic: topic.into(),
                number,
            },
            log: Log::default(),
            owner: None,
            has_group_commit: false,
            sinks: vec![SinkRows::default(); sinks],
            may_repeat: false,
            may_forget: false,
        };
        Self {
            partitions: (0..).zip(TOPICS).map(stored).collect(),
            records: Vec::new(),
        }
    }

    pub fn stored(&mut self, partition: &Partition) -> &mut Stored {
        &mut self.partitions[partition.number as usize]
    }

    pub fn owned_by(&mut self, worker: usize) -> impl Iterator<Item = &mut Stored> {
        let all = self.partitions.iter_mut();
        all.filter(move |stored| stored.owner == Some(worker))
    }

    /// Appends a record to its partition, and so gives it its offset.
    pub fn append(&mut self, mut record: Record, spacing: i64) {
        let log = &mut self.partitions[record.partition].log;
        record.offset = log.append(Some(self.records.len()), spacing);
        self.records.push(record);
    }

    pub fn bounds(&self) -> BTreeMap<Partition, Bounds> {
        let all = self.partitions.iter();
        all.map(|stored| (stored.partition.clone(), stored.log.bounds()))
            .collect()
    }

    /// Answers as `Broker::survey` does, for a worker whose routes have this hash.
    pub fn survey(&mut self, request: &SurveyRequest, setup: &Setup, routes: u32) -> Survey {
        let mut survey = Survey::default();
        for partition in &request.partitions {
            let stored = self.stored(partition);
            survey.bounds.insert(partition.clone(), stored.log.bounds());
            if request.read.is_some() {
                continue;
            }
            if stored.has_group_commit {
                survey.with_commit.insert(partition.clone());
            }
            for sink in 0..setup.sinks {
                if setup.reads(sink, partition.number as usize) {
                    let routes = setup.suppresses(sink).then_some(routes);
                    survey.found.push(stored.find(sink, routes));
                }
            }
        }
        let of_earlier_members = || survey.found.iter().filter_map(Found::read_so_far).collect();
        for read in request.read.clone().unwrap_or_else(of_earlier_members) {
            if let Some(epoch) = read.leader_epoch
                && let Some(end) = self.stored(&read.partition).log.end_of_epoch(epoch)
            {
                survey.cuts.0.insert((read.partition, epoch), end);
            }
        }
        survey
    }
}

impl Stored {
    fn find(&self, sink: usize, routes: Option<u32>) -> Found {
        let rows = &self.sinks[sink];
        let bounds = self.log.bounds();
        let mut lot = Lot::default();
        for (&(offset, mark), row) in &rows.parked {
            let slip = serde_json::from_str(row).unwrap();
            lot.restore(offset, mark, Some(&slip)).unwrap();
        }
        lot.open_beyond(bounds.end).unwrap();
        Found {
            sink,
            partition: self.partition.clone(),
            commit: rows.position.clone(),
            beginning: bounds.start,
            lot,
            routes,
        }
    }
}
