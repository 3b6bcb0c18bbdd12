//! What the broker knows of a partition, in terms that need no client.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use eventfan_engine::{Checkpoint, Partition};

/// A place in a partition.
#[derive(Debug, Clone, Copy)]
pub enum Edge {
    /// The oldest offset that is retained.
    Start,
    /// After the last committed record.
    End,
    /// The first record from this time on, or the end.
    At(DateTime<Utc>),
}

/// What a partition holds now.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub start: i64,
    pub end: i64,
    /// It rises with each election. Some brokers do not tell it.
    pub leader_epoch: Option<i32>,
}

/// What a group has committed for a partition.
#[derive(Debug, Clone)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
    /// That of the last record that had been read.
    pub leader_epoch: Option<i32>,
}

impl Commit {
    /// For a place that no reader has been at, so that no leader's epoch goes with it.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            offset: checkpoint.offset(),
            metadata: checkpoint.encode(),
            leader_epoch: None,
        }
    }
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::decode(self.offset, &self.metadata)
    }

    pub fn read_so_far(&self, partition: &Partition) -> ReadSoFar {
        ReadSoFar {
            partition: partition.clone(),
            next: self.checkpoint().next,
            leader_epoch: self.leader_epoch,
        }
    }
}

/// Where logs were cut: for a partition and a leader epoch, the first offset that no longer holds a record of that
/// epoch or an earlier one.
#[derive(Default)]
pub struct Cuts(pub BTreeMap<(Partition, i32), i64>);

impl Cuts {
    /// Where the log was cut, if that is within what had been read.
    pub fn below(&self, read: &ReadSoFar) -> Option<i64> {
        let cut = self.0.get(&(read.partition.clone(), read.leader_epoch?))?;
        Some(*cut).filter(|cut| *cut < read.next)
    }
}

/// How far a log has been read.
#[derive(Debug, Clone)]
pub struct ReadSoFar {
    pub partition: Partition,
    /// The offset after the last one that was read.
    pub next: i64,
    /// The leader epoch of the last record that was read, if it is known.
    pub leader_epoch: Option<i32>,
}
