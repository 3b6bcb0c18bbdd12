//! What a member knows of each partition that it holds.

use std::sync::Arc;
use std::time::Instant;

use eventfan_engine::{AssignmentId, Checkpoint, Partition};
use rustc_hash::FxHashMap;

pub struct PartitionState {
    pub partition: Partition,
    /// The scheduler has its records and offsets under this id.
    pub assignment: AssignmentId,
    /// What the broker is known to have.
    pub committed: Option<Checkpoint>,
    pub committed_at: Option<Instant>,
    pub commit_vanished: bool,
    /// No record that has been read is from a later leader than this.
    pub read_epoch: Option<i32>,
    /// The latest leader that has been seen. Each new one makes the member ask whether the log was cut.
    pub seen_epoch: Option<i32>,
    /// Where the partition ended a few seconds ago.
    pub seen_end: i64,
    pub pause: Option<Pause>,
    pub client_position: ClientPosition,
}

/// Whether the position that the client reports may be taken as read.
pub enum ClientPosition {
    /// No: the client has yet to be told where to fetch from.
    AwaitsSeek,
    /// Not while it is this one, which stems from before the seek. The client drops that a moment later.
    Stale(Option<i64>),
    /// The same, until the round of commits that is under way succeeds. The client works in order, so by then it has
    /// dropped the old position, and an equal one is new.
    StaleUntilCommit(Option<i64>),
    Trusted,
}

pub struct Pause {
    pub since: Instant,
    pub cause: PauseCause,
}

pub enum PauseCause {
    /// The sink has as many records in memory as it may, over all partitions.
    Memory,
    /// This partition has as many unfinished records as its commit can name.
    CommitSize,
}

impl PartitionState {
    pub fn new(partition: Partition, assignment: AssignmentId) -> Self {
        Self {
            partition,
            assignment,
            committed: None,
            committed_at: None,
            commit_vanished: false,
            read_epoch: None,
            seen_epoch: None,
            seen_end: 0,
            pause: None,
            client_position: ClientPosition::AwaitsSeek,
        }
    }
}

/// By topic and number, so that a record finds its partition without a key being built.
#[derive(Default)]
pub struct Partitions(FxHashMap<Arc<str>, FxHashMap<i32, PartitionState>>);

impl Partitions {
    pub fn find(&mut self, topic: &str, number: i32) -> Option<&mut PartitionState> {
        self.0.get_mut(topic)?.get_mut(&number)
    }

    pub fn get(&self, partition: &Partition) -> Option<&PartitionState> {
        self.0.get(&partition.topic)?.get(&partition.number)
    }

    pub fn get_mut(&mut self, partition: &Partition) -> Option<&mut PartitionState> {
        self.find(&partition.topic, partition.number)
    }

    pub fn insert(&mut self, state: PartitionState) -> &mut PartitionState {
        let of_topic = self.0.entry(state.partition.topic.clone()).or_default();
        of_topic
            .entry(state.partition.number)
            .insert_entry(state)
            .into_mut()
    }

    pub fn remove(&mut self, partition: &Partition) -> Option<PartitionState> {
        self.0.get_mut(&partition.topic)?.remove(&partition.number)
    }

    pub fn iter(&self) -> impl Iterator<Item = &PartitionState> {
        self.0.values().flat_map(|of_topic| of_topic.values())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut PartitionState> {
        self.0
            .values_mut()
            .flat_map(|of_topic| of_topic.values_mut())
    }
}
