//! What the broker knows of a partition, in terms that need no client.

use chrono::{DateTime, Utc};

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

/// How far a log has been read.
#[derive(Debug, Clone, Copy)]
pub struct ReadSoFar {
    /// The offset after the last one that was read.
    pub next: i64,
    /// The leader epoch of the last record that was read, if it is known.
    pub leader_epoch: Option<i32>,
}
