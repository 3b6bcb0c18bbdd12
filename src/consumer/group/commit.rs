//! Decides what to commit, and when.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{Partition, Scheduler};

use super::member::Member;
use super::messages::{Action, CommitEntry, CommitRound, GroupEntry, SinkCommit};
use super::partitions::{PartitionState, Standing};

/// How often the group's commits are looked at when there is nothing to commit. That shows a deleted topic.
const IDLE_CHECK: Duration = Duration::from_secs(3);
/// How often a sink's position is copied for Kafka's tools. It is then written again too, so that it never expires.
const COPY_INTERVAL: Duration = Duration::from_secs(10);
/// Each sink takes a request of its own, so a round has only this many, unless partitions are being given up.
const SINKS_IN_A_ROUND: usize = 12;
/// A sink that has only passed over records has nothing to repeat after a crash, and lets others go first by this much.
const YIELDING: Duration = Duration::from_secs(2);

impl Member {
    /// How the round has ended: with the partitions whose commit had vanished, or in failure. The next round makes up for that.
    pub fn on_commit<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        vanished: Option<BTreeSet<Partition>>,
        now: Instant,
    ) {
        let round = self.commits.under_way.take();
        self.commits.has_just_failed = vanished.is_none();
        let (Some(round), Some(vanished)) = (round, vanished) else {
            return;
        };
        // The group's commit is written only along with some sink's.
        let mut entries = round.sinks.iter().flat_map(|commit| &commit.entries);
        let has_written = entries.any(|entry| !vanished.contains(&entry.partition));
        for entry in &round.partitions {
            let Some(state) = self.partitions.get_mut(&entry.partition) else {
                continue;
            };
            if vanished.contains(&entry.partition) {
                state.commit_vanished = true;
                self.doubt(schedulers, &entry.partition, now);
            } else {
                state.has_commit |= has_written;
            }
        }
        for commit in &round.sinks {
            self.note_written(commit, &vanished, now);
        }
    }

    /// Begins a round, unless one is under way or none is due.
    pub(super) fn begin_commit<T>(&mut self, schedulers: &[Scheduler<T>], now: Instant) {
        if self.commits.under_way.is_some() || self.commits.has_just_failed {
            return;
        }
        let mut sinks: Vec<_> = (0..schedulers.len())
            .filter_map(|sink| self.due_commit(sink, &schedulers[sink], now))
            .collect();
        if sinks.is_empty() && now - self.commits.last_round <= IDLE_CHECK {
            return;
        }
        let is_parting = self
            .committable()
            .any(|state| state.standing == Standing::Leaving);
        if !is_parting {
            sinks.sort_by_key(|commit| self.turn_of(commit.sink, &schedulers[commit.sink]));
            sinks.truncate(SINKS_IN_A_ROUND);
        }
        for commit in &sinks {
            self.sinks[commit.sink].finished_jobs_at_commit =
                schedulers[commit.sink].finished_jobs();
        }
        let partitions = self
            .committable()
            .filter_map(|state| group_entry(state, schedulers))
            .collect();
        let round = Arc::new(CommitRound { partitions, sinks });
        self.commits.under_way = Some(round.clone());
        self.commits.last_round = now;
        self.actions.push_back(Action::Commit(round));
    }

    /// Whether nothing is left to commit for this partition.
    pub(super) fn is_committed<T>(
        &self,
        schedulers: &[Scheduler<T>],
        partition: &Partition,
    ) -> bool {
        let Some(state) = self.partitions.get(partition) else {
            return true;
        };
        if state.commit_vanished {
            return true;
        }
        state.seats().all(|(sink, seat)| {
            seat.is_copied
                && seat.committed == Some(state.checkpoint(sink, seat, &schedulers[sink]))
        })
    }

    fn note_written(&mut self, commit: &SinkCommit, vanished: &BTreeSet<Partition>, now: Instant) {
        let sink = &mut self.sinks[commit.sink];
        sink.committed_at = Some(now);
        if commit.is_copied {
            sink.copied_at = Some(now);
        }
        for entry in &commit.entries {
            if !vanished.contains(&entry.partition)
                && let Some(state) = self.partitions.get_mut(&entry.partition)
                && let Some(seat) = &mut state.seats[commit.sink]
                && seat.assignment == entry.assignment
            {
                let is_unchanged = seat.committed.as_ref() == Some(&entry.checkpoint);
                seat.is_copied = commit.is_copied || (seat.is_copied && is_unchanged);
                seat.committed = Some(entry.checkpoint.clone());
            }
        }
    }

    /// The sinks with the earliest turns go into a round, and before them those that have never committed.
    fn turn_of<T>(&self, sink: usize, scheduler: &Scheduler<T>) -> Option<Instant> {
        let state = &self.sinks[sink];
        let time = state.committed_at?;
        let has_delivered = scheduler.finished_jobs() != state.finished_jobs_at_commit;
        Some(if has_delivered { time } else { time + YIELDING })
    }

    fn due_commit<T>(
        &self,
        sink: usize,
        scheduler: &Scheduler<T>,
        now: Instant,
    ) -> Option<SinkCommit> {
        let mut is_copied = self.sinks[sink]
            .copied_at
            .is_none_or(|time| now - time > COPY_INTERVAL);
        let mut has_changed = false;
        let mut entries = Vec::new();
        for state in self.committable() {
            let Some(seat) = &state.seats[sink] else {
                continue;
            };
            let checkpoint = state.checkpoint(sink, seat, scheduler);
            let is_new = seat.committed.as_ref() != Some(&checkpoint);
            has_changed |= is_new;
            // A copy that somebody else wrote would count for more than our position, so the first commit replaces it.
            let is_first_or_last = seat.committed.is_none() || state.standing == Standing::Leaving;
            is_copied |= is_first_or_last && (is_new || !seat.is_copied);
            entries.push(CommitEntry {
                partition: state.partition.clone(),
                assignment: seat.assignment,
                checkpoint,
                leader_epoch: state.read_epoch,
            });
        }
        let is_due = !entries.is_empty() && (has_changed || is_copied);
        is_due.then_some(SinkCommit {
            sink,
            is_copied,
            entries,
        })
    }

    fn committable(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions
            .iter()
            .filter(|state| !state.commit_vanished)
    }
}

/// There is none if no sink reads the partition.
fn group_entry<T>(state: &PartitionState, schedulers: &[Scheduler<T>]) -> Option<GroupEntry> {
    let offsets = state
        .seats()
        .map(|(sink, seat)| schedulers[sink].offsets(seat.assignment).first_unfinished());
    Some(GroupEntry {
        partition: state.partition.clone(),
        offset: offsets.min()?,
        had_commit: state.has_commit,
    })
}
