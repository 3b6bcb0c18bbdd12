//! Decides what to commit, and when.

use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Checkpoint, Partition, Scheduler};
use rustc_hash::FxHashMap;

use super::member::Member;
use super::messages::{Action, CommitEntry, CommitResult};
use super::partitions::ClientPosition;

/// How often the commits are looked at when there is nothing to commit. That shows a deleted topic.
const IDLE_CHECK: Duration = Duration::from_secs(3);
/// How often a commit is made again. Under `group.protocol = "consumer"`, one that is older than the broker's
/// `offsets.retention.minutes` is deleted as soon as the group is empty, even for a restart.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

impl Member {
    /// How a round has ended. `None` says that it failed, and the next round makes up for it.
    pub fn on_commit(&mut self, results: Option<Vec<(AssignmentId, CommitResult)>>, now: Instant) {
        self.commits.is_under_way = false;
        self.commits.has_just_failed = results.is_none();
        let mut results: FxHashMap<_, _> = results.into_iter().flatten().collect();
        for state in self.partitions.iter_mut() {
            if !self.commits.has_just_failed
                && matches!(state.client_position, ClientPosition::StaleUntilCommit(_))
            {
                state.client_position = ClientPosition::Trusted;
            }
            match results.remove(&state.assignment) {
                Some(CommitResult::Written(checkpoint)) => {
                    state.committed = Some(checkpoint);
                    state.committed_at = Some(now);
                }
                Some(CommitResult::Vanished) => {
                    state.commit_vanished = true;
                    self.in_doubt.insert(state.partition.clone());
                }
                None => {}
            }
        }
    }

    /// Begins a round, unless one is under way or none is due.
    pub(super) fn begin_commit<T>(&mut self, scheduler: &Scheduler<T>, now: Instant) {
        if self.commits.is_under_way || self.commits.has_just_failed {
            return;
        }
        let mut entries = Vec::new();
        for state in self
            .partitions
            .iter()
            .filter(|state| !state.commit_vanished)
        {
            let mut checkpoint = scheduler.offsets(state.assignment).checkpoint();
            checkpoint.failure = self.commits.sink_failure.clone();
            let is_old = state
                .committed_at
                .is_none_or(|time| now - time > KEEP_ALIVE);
            entries.push(CommitEntry {
                partition: state.partition.clone(),
                assignment: state.assignment,
                leader_epoch: state.read_epoch,
                had_commit: state.committed.is_some(),
                is_due: is_old || state.committed.as_ref() != Some(&checkpoint),
                checkpoint,
            });
        }
        if entries.iter().any(|entry| entry.is_due) || now - self.commits.last_round > IDLE_CHECK {
            for state in self
                .partitions
                .iter_mut()
                .filter(|state| !state.commit_vanished)
            {
                if let ClientPosition::Stale(old) = state.client_position {
                    state.client_position = ClientPosition::StaleUntilCommit(old);
                }
            }
            self.commits.is_under_way = true;
            self.commits.last_round = now;
            self.actions.push_back(Action::Commit(entries));
        }
    }

    /// Whether nothing is left to commit for this partition.
    pub(super) fn is_committed<T>(&self, scheduler: &Scheduler<T>, partition: &Partition) -> bool {
        let Some(state) = self.partitions.get(partition) else {
            return true;
        };
        let committed = state.committed.clone().map(|committed| Checkpoint {
            failure: None,
            ..committed
        });
        state.commit_vanished || committed == Some(scheduler.offsets(state.assignment).checkpoint())
    }
}
