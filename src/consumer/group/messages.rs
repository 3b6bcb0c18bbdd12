//! What a member asks of the Kafka clients, and the answers that it gets. A sink is known by its place in the group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use eventfan_engine::{AssignmentId, Checkpoint, Lot, Offsets, Partition};

use crate::kafka::{Bounds, Commit, Cuts, ReadSoFar};

pub enum Action {
    /// Ask the broker, and give the answer to `Member::on_survey`.
    Survey(SurveyRequest),
    /// Have this reader fetch these partitions, from these offsets.
    Fetch(usize, Offsets),
    /// Have it fetch this partition no more.
    Stop(usize, Partition),
    /// Accept the group's revocation. Nothing more will be delivered or committed for its partitions.
    Unassign,
    /// No sink has a partition now, so the new rules can take effect.
    TakeUpRules,
    /// Write these positions, and tell `Member::on_commit` how that went.
    Commit(Arc<CommitRound>),
    Report(Notice),
}

/// Something that the operator must be told.
pub enum Notice {
    /// This sink has no commit for a partition of this topic.
    NoCommit(usize, Arc<str>),
    Gap(usize, Gap),
    DrainTimedOut,
    /// Partitions were given up without a last commit.
    NotCommitted,
}

/// Records that Kafka no longer has.
pub struct Gap {
    pub partition: Partition,
    pub cause: &'static str,
    pub offset: i64,
    pub missed: i64,
    pub resumes_at: i64,
}

pub struct SurveyRequest {
    pub partitions: Vec<Partition>,
    /// How far this member has read them, unless they are new to it.
    pub read: Option<Vec<ReadSoFar>>,
}

/// What the broker says of some partitions.
#[derive(Default)]
pub struct Survey {
    /// It has every partition that was asked about.
    pub bounds: BTreeMap<Partition, Bounds>,
    pub cuts: Cuts,
    /// For new partitions: those that the group has a commit for, and how each sink stands.
    pub with_commit: BTreeSet<Partition>,
    pub found: Vec<Found>,
}

/// How one sink stands on a partition that is new to this member.
pub struct Found {
    pub sink: usize,
    pub partition: Partition,
    pub commit: Option<Commit>,
    /// Where it begins without one.
    pub beginning: i64,
    pub lot: Lot,
    /// The hash of its routes, if it suppresses repeats.
    pub routes: Option<u32>,
}

impl Found {
    pub fn checkpoint(&self) -> Checkpoint {
        self.commit
            .as_ref()
            .map_or(Checkpoint::at(self.beginning), Commit::checkpoint)
    }

    /// How far an earlier member had read for it.
    pub fn read_so_far(&self) -> Option<ReadSoFar> {
        Some(self.commit.as_ref()?.read_so_far(&self.partition))
    }
}

/// The group's own commit comes first. The broker refuses that from a member that has been replaced, which then
/// writes no sink's position either.
pub struct CommitRound {
    pub partitions: Vec<GroupEntry>,
    pub sinks: Vec<SinkCommit>,
}

pub struct GroupEntry {
    pub partition: Partition,
    /// That of the sink that is furthest behind.
    pub offset: i64,
    pub had_commit: bool,
}

pub struct SinkCommit {
    pub sink: usize,
    /// The copy for Kafka's tools is written too.
    pub is_copied: bool,
    pub entries: Vec<CommitEntry>,
}

pub struct CommitEntry {
    pub partition: Partition,
    pub assignment: AssignmentId,
    pub checkpoint: Checkpoint,
    pub leader_epoch: Option<i32>,
}

impl CommitRound {
    /// The partitions whose commit the broker has dropped, as it does when a topic is deleted. Nothing is written for
    /// them, since an old offset must not land on a recreated topic.
    pub fn vanished(&self, has_commit: impl Fn(&Partition) -> bool) -> BTreeSet<Partition> {
        let gone = self
            .partitions
            .iter()
            .filter(|entry| entry.had_commit && !has_commit(&entry.partition));
        gone.map(|entry| entry.partition.clone()).collect()
    }
}

impl CommitEntry {
    pub fn commit(&self) -> Commit {
        Commit {
            offset: self.checkpoint.offset(),
            metadata: self.checkpoint.encode(),
            leader_epoch: self.leader_epoch,
        }
    }
}
