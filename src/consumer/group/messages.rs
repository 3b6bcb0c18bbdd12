//! What a member asks of the Kafka client, and the answers that it gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use eventfan_engine::{AssignmentId, Checkpoint, Offsets, Partition};

use crate::kafka::{Bounds, Commit, ReadSoFar};

pub enum Action {
    /// Ask the broker, and give the answer to `Member::on_survey`.
    Survey(SurveyRequest),
    /// Accept the group's assignment, and fetch from these offsets.
    Assign(Offsets),
    /// Fetch these partitions anew, from these offsets.
    Seek(Offsets),
    /// Accept the group's revocation. Nothing more will be delivered or committed for its partitions.
    Unassign,
    /// Read the group's commits, write those that are due, and give the results to `Member::on_commit`.
    Commit(Vec<CommitEntry>),
    Pause(Partition),
    /// Fetch a paused partition again, from this offset.
    Resume(Partition, i64),
    /// End a pause that would otherwise outlast the partition's assignment.
    ClearPause(Partition),
    Report(Notice),
}

/// Something that the operator must be told.
pub enum Notice {
    /// The group has no commit for a partition of this topic.
    NoCommit(Arc<str>),
    Gap(Gap),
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
    /// How far this member has read those that it holds. For the others, their commit tells.
    pub read: BTreeMap<Partition, ReadSoFar>,
}

impl SurveyRequest {
    /// How far each partition has been read, by this member or an earlier one.
    pub fn read_so_far(
        &self,
        committed: &BTreeMap<Partition, Commit>,
    ) -> BTreeMap<Partition, ReadSoFar> {
        let mut read = self.read.clone();
        for (partition, commit) in committed {
            let next = Checkpoint::decode(commit.offset, &commit.metadata).next;
            read.entry(partition.clone()).or_insert(ReadSoFar {
                next,
                leader_epoch: commit.leader_epoch,
            });
        }
        read
    }
}

/// What the broker says of some partitions.
pub struct Survey {
    pub committed: BTreeMap<Partition, Commit>,
    /// It has every partition that was asked about.
    pub bounds: BTreeMap<Partition, Bounds>,
    /// Where logs were cut, below what had been read of them.
    pub cuts: Offsets,
    /// Where to begin without a commit.
    pub beginnings: Offsets,
}

/// One partition's part in a round of commits.
pub struct CommitEntry {
    pub partition: Partition,
    pub assignment: AssignmentId,
    pub checkpoint: Checkpoint,
    pub leader_epoch: Option<i32>,
    /// The broker is known to have had a commit for it.
    pub had_commit: bool,
    pub is_due: bool,
}

pub enum CommitResult {
    Written(Checkpoint),
    /// The broker has dropped the previous commit, as it does when a topic is deleted.
    Vanished,
}

impl CommitEntry {
    /// What to do, given whether the broker has a commit now. An old offset must not land on a recreated topic.
    pub fn decide(&self, has_commit: bool) -> Option<CommitResult> {
        if self.had_commit && !has_commit {
            return Some(CommitResult::Vanished);
        }
        self.is_due
            .then(|| CommitResult::Written(self.checkpoint.clone()))
    }
}
