//! All that the workers share: time, chance, Kafka and the receivers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eventfan_core::{Done, Event, Failure, Verdict};
use eventfan_engine::Partition;
use fastrand::Rng;

use super::cluster::{Cluster, Record};
use super::log::Id;
use super::receiver::{Condition, Receiver};
use super::setup::{Setup, TOPICS};
use super::tally::Tally;
use crate::consumer::group::messages::{CommitRound, SinkCommit};
use crate::kafka::Bounds;

const STEP: Duration = Duration::from_millis(100);
const STEPS_IN_A_TICK: u32 = 2;
const STEPS_BETWEEN_BOUNDS: u32 = 30;

pub struct Outside {
    pub setup: Setup,
    pub random: Rng,
    pub now: Instant,
    pub cluster: Cluster,
    /// By sink.
    pub receivers: Vec<Receiver>,
    /// What the partitions held a few seconds ago.
    pub seen_bounds: BTreeMap<Partition, Bounds>,
    /// Requests fail and are delayed.
    pub is_stormy: bool,
    /// Kafka acknowledges no commit, row or receipt until then.
    pub kafka_slow_until: Instant,
    /// How many records the readers have handed over.
    pub fetched: usize,
    pub tally: Tally,
    steps: u32,
}

impl Outside {
    pub fn new(setup: Setup) -> Self {
        let now = Instant::now();
        Self {
            random: Rng::with_seed(setup.seed),
            now,
            cluster: Cluster::new(setup.sinks),
            receivers: (0..setup.sinks).map(|_| Receiver::new()).collect(),
            seen_bounds: BTreeMap::new(),
            is_stormy: false,
            kafka_slow_until: now,
            fetched: 0,
            tally: Tally::default(),
            steps: 0,
            setup,
        }
    }

    pub fn is_tick(&self) -> bool {
        self.steps.is_multiple_of(STEPS_IN_A_TICK)
    }

    pub fn elapsed(&self) -> Duration {
        STEP * self.steps
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    /// Like `one_in`, but never in calm weather.
    pub fn mishap(&mut self, count: u32) -> bool {
        self.is_stormy && self.one_in(count)
    }

    /// Some time from now on.
    pub fn within(&mut self, longest: Duration) -> Instant {
        self.now + longest.mul_f64(self.random.f64())
    }

    pub fn any_partition(&mut self) -> usize {
        self.random.usize(..TOPICS.len())
    }

    pub fn is_kafka_slow(&self) -> bool {
        self.now < self.kafka_slow_until
    }

    pub fn produce(&mut self, partition: usize, fails_for: Duration) {
        let id = self.cluster.records.len();
        let json = format!(r#"{{"specversion":"1.0","id":"{id}","source":"/","type":"t"}}"#);
        let record = Record {
            partition,
            offset: 0,
            key: self.random.u64(..self.setup.keys),
            event: Event::parse(&json).unwrap(),
            original: id,
            fails_until: self.now + fails_for,
        };
        self.cluster.append(record, self.setup.spacing);
    }

    /// The receiver has the record at once, although the worker may never hear of that.
    pub fn call(&mut self, sink: usize, id: Id) -> Verdict {
        if self.receivers[sink].condition == Condition::Down {
            return Err(Failure::unavailable("connection refused"));
        }
        if self.now < self.cluster.records[id].fails_until {
            return Err(Failure::retry("no such customer"));
        }
        self.check_delivery(sink, id);
        self.receivers[sink].received.insert(id);
        Ok(Done::default())
    }

    pub fn commit_for_group(&mut self, round: &CommitRound) {
        for entry in &round.partitions {
            self.cluster.stored(&entry.partition).has_group_commit |= !round.sinks.is_empty();
        }
    }

    pub fn commit_for_sink(&mut self, worker: usize, commit: &SinkCommit) {
        for entry in &commit.entries {
            let stored = self.cluster.stored(&entry.partition);
            let is_owner = stored.owner == Some(worker);
            assert!(
                is_owner || stored.may_repeat,
                "no commit follows a clean handover"
            );
            if !is_owner {
                self.tally.count("a stale owner writes a position");
            }
            let rows = &mut stored.sinks[commit.sink];
            rows.position = Some(entry.commit());
            if commit.is_copied {
                rows.copy = rows.position.clone();
            }
        }
    }

    pub fn pass_time(&mut self) {
        self.now += STEP;
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_BETWEEN_BOUNDS) {
            self.seen_bounds = self.cluster.bounds();
        }
        for receiver in &mut self.receivers {
            if receiver
                .recovers_at
                .take_if(|time| *time <= self.now)
                .is_some()
            {
                receiver.condition = Condition::Healthy;
            }
        }
    }
}
