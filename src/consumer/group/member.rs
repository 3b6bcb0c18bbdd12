//! A member's state.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Partition, Scheduler};

use super::drain::Drain;
use super::messages::{Action, Survey};
use super::partitions::{PartitionState, Partitions};

pub struct Member {
    pub(super) phase: Phase,
    pub(super) partitions: Partitions,
    pub(super) actions: VecDeque<Action>,
    pub(super) drain_for: Duration,
    /// Partitions whose position may no longer be in Kafka. Nothing is read until they have been surveyed.
    pub(super) in_doubt: BTreeSet<Partition>,
    /// Until it has room, the client is not polled.
    pub(super) full_window: Option<FullWindow>,
    /// Set at each tick: however slow the sink is, the client must hear from its group.
    pub(super) must_poll: bool,
    pub(super) commits: Commits,
}

/// Records are read only while `Reading`. Deliveries go on in every phase, except those that a drain holds back.
///
/// An assignment or a doubt goes through `Surveying`, which asks the broker for commits and offsets, and `Rewinding`,
/// which ends at once unless a log was cut. A revocation goes through `Draining` and `Committing`.
pub enum Phase {
    Reading,
    Surveying(Occasion),
    Rewinding {
        drain: Drain,
        survey: Survey,
        occasion: Occasion,
    },
    Draining {
        drain: Drain,
        partitions: Vec<Partition>,
    },
    Committing {
        partitions: Vec<Partition>,
        deadline: Instant,
    },
}

/// Why partitions are surveyed.
#[derive(Clone, Copy)]
pub enum Occasion {
    Assigned,
    InDoubt,
}

/// The window was found full after a record of this partition.
pub struct FullWindow {
    pub assignment: AssignmentId,
    pub since: Instant,
}

pub struct Commits {
    /// There is one round at a time.
    pub is_under_way: bool,
    /// After a failure, the next round waits for the next tick.
    pub has_just_failed: bool,
    pub last_round: Instant,
    /// Why the sink is failing, if it is. Each commit carries that, so that `status` can tell from anywhere.
    pub sink_failure: Option<String>,
}

impl Member {
    /// Deliveries get `drain_for` to finish when their partition is revoked.
    pub fn new(drain_for: Duration, now: Instant) -> Self {
        Self {
            phase: Phase::Reading,
            partitions: Partitions::default(),
            actions: VecDeque::new(),
            drain_for,
            in_doubt: BTreeSet::new(),
            full_window: None,
            must_poll: false,
            commits: Commits {
                is_under_way: false,
                has_just_failed: false,
                last_round: now,
                sink_failure: None,
            },
        }
    }

    /// The next thing to do. Ask after every input and whenever a delivery has ended, until there is nothing.
    pub fn next_action<T>(&mut self, scheduler: &mut Scheduler<T>, now: Instant) -> Option<Action> {
        if self.actions.is_empty() {
            self.advance_phase(scheduler, now);
        }
        self.actions.pop_front()
    }

    /// Call it a few times a second. Deadlines are noticed no sooner.
    pub fn on_tick<T>(
        &mut self,
        scheduler: &Scheduler<T>,
        sink_failure: Option<String>,
        now: Instant,
    ) {
        self.must_poll = true;
        self.commits.has_just_failed = false;
        self.commits.sink_failure = sink_failure;
        if self.is_reading() {
            self.pause_and_resume(scheduler, now);
            self.begin_commit(scheduler, now);
        }
    }

    /// Whether it is free for the next rebalance.
    pub fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Reading)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions.iter()
    }

    /// Drops a partition's records. Its calls that are still under way count for nothing.
    pub(super) fn forget<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partition: &Partition,
        now: Instant,
    ) {
        let Some(state) = self.partitions.remove(partition) else {
            return;
        };
        scheduler.revoke(state.assignment, now);
        self.full_window
            .take_if(|full| full.assignment == state.assignment);
        if state.pause.is_some() {
            self.actions.push_back(Action::ClearPause(state.partition));
        }
    }
}
