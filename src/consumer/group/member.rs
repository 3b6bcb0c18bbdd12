//! A member's state.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Partition, Scheduler};

use super::drain::Drain;
use super::messages::{Action, CommitRound, Survey};
use super::partitions::{PartitionState, Partitions, READERS};

/// Its methods take the sinks' schedulers, and know a sink by its place among them.
pub struct Member {
    pub(super) phase: Phase,
    pub(super) partitions: Partitions,
    pub(super) sinks: Vec<SinkState>,
    pub(super) readers: [ReaderState; READERS],
    pub(super) actions: VecDeque<Action>,
    pub(super) drain_for: Duration,
    pub(super) commits: Commits,
    /// Some partition may be in doubt.
    pub(super) has_doubts: bool,
}

/// In every phase, the partitions that it does not concern are read and delivered as usual.
///
/// An assignment or a doubt goes through `Surveying`, which asks the broker for commits and offsets, and `Rewinding`,
/// which ends at once unless a log was cut. A revocation goes through `Draining` and `Committing`. So does a reload,
/// which then surveys its partitions as if they were new. `Skipping` drains only the sinks that are to skip.
pub enum Phase {
    Steady,
    Surveying,
    Rewinding { drain: Drain, survey: Survey },
    Draining { drain: Drain, parting: Parting },
    Committing { parting: Parting, deadline: Instant },
    Skipping { drain: Drain, skips: Vec<SkipTo> },
}

/// Where a sink goes on after a skip, in one partition.
pub struct SkipTo {
    pub sink: usize,
    pub partition: Partition,
    pub end: i64,
}

/// Partitions that are being let go of.
pub struct Parting {
    pub partitions: Vec<Partition>,
    /// They are taken up again under new rules.
    pub is_reload: bool,
}

#[derive(Default)]
pub struct SinkState {
    /// It has held up a reader while getting little done, so other sinks no longer wait for it.
    pub is_slow: bool,
    /// At how many ticks in a row it has done so.
    pub slow_ticks: u32,
    pub finished_jobs_at_tick: u64,
    pub finished_jobs_at_commit: u64,
    pub committed_at: Option<Instant>,
    pub copied_at: Option<Instant>,
}

#[derive(Default)]
pub struct ReaderState {
    /// It is not polled until these sinks want more.
    pub holds: Vec<Hold>,
    /// Since when one of them has had a full window.
    pub full_since: Option<Instant>,
    /// Set at each tick: however slow the sinks are, the client must be served.
    pub must_poll: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Hold {
    pub sink: usize,
    pub assignment: AssignmentId,
}

impl ReaderState {
    /// The sink no longer rides it under this assignment.
    pub fn release(&mut self, sink: usize, assignment: AssignmentId) {
        self.holds.retain(|hold| *hold != Hold { sink, assignment });
    }
}

impl Hold {
    pub fn is_full<T>(&self, schedulers: &[Scheduler<T>]) -> bool {
        schedulers[self.sink].fullness(self.assignment) >= 1.0
    }
}

pub struct Commits {
    /// There is one round at a time.
    pub under_way: Option<Arc<CommitRound>>,
    /// After a failure, the next round waits for the next tick.
    pub has_just_failed: bool,
    pub last_round: Instant,
}

impl Member {
    /// Deliveries get `drain_for` to finish when their partition is revoked.
    pub fn new(sinks: usize, drain_for: Duration, now: Instant) -> Self {
        Self {
            phase: Phase::Steady,
            partitions: Partitions::default(),
            sinks: std::iter::repeat_with(SinkState::default)
                .take(sinks)
                .collect(),
            readers: Default::default(),
            actions: VecDeque::new(),
            drain_for,
            commits: Commits {
                under_way: None,
                has_just_failed: false,
                last_round: now,
            },
            has_doubts: false,
        }
    }

    /// The next thing to do. Ask after every input and whenever a delivery has ended, until there is nothing.
    pub fn next_action<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) -> anyhow::Result<Option<Action>> {
        if self.actions.is_empty() {
            self.advance_phase(schedulers, now)?;
        }
        Ok(self.actions.pop_front())
    }

    /// Call it a few times a second. Deadlines are noticed no sooner.
    pub fn on_tick<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        self.commits.has_just_failed = false;
        for reader in &mut self.readers {
            reader.must_poll = true;
        }
        for state in self.partitions.iter() {
            state.advance_riders(schedulers);
        }
        self.trust_settled_clients(now);
        self.note_slow_sinks(schedulers);
        self.unseat_full_sinks(schedulers, now);
        self.seat_waiting_sinks(schedulers, now);
        self.begin_commit(schedulers, now);
    }

    /// Whether it is free for the next rebalance or reload.
    pub fn is_steady(&self) -> bool {
        matches!(self.phase, Phase::Steady)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions.iter()
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.count()
    }

    pub fn assignment(&self, sink: usize, partition: &Partition) -> Option<AssignmentId> {
        let seat = self.partitions.get(partition)?.seats[sink].as_ref()?;
        Some(seat.assignment)
    }

    pub(super) fn state_of(&mut self, partition: &Partition) -> &mut PartitionState {
        self.partitions
            .get_mut(partition)
            .expect("the partition is held")
    }
}
