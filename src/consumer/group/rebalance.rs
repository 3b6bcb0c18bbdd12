//! Takes a member through its phases: partitions are surveyed before they are read, and drained and committed before
//! they are given up.

use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_engine::{Partition, Scheduler};

use super::drain::{Drain, DrainProgress};
use super::member::{Member, Parting, Phase};
use super::messages::{Action, Notice};
use super::partitions::Standing;

/// How long the last commit, and leaving the group, may each take.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

impl Member {
    /// The group has given it these partitions. The member must be steady.
    pub fn on_assign(&mut self, partitions: Vec<Partition>) {
        if !partitions.is_empty() {
            self.survey_new(partitions);
        }
    }

    /// The group wants these partitions back, and waits for [`Action::Unassign`]. The member must be steady.
    pub fn on_revoke<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        mut partitions: Vec<Partition>,
        now: Instant,
    ) {
        partitions.retain(|partition| self.partitions.get(partition).is_some());
        let parting = Parting {
            partitions,
            is_reload: false,
        };
        self.begin_drain(schedulers, parting, now);
    }

    /// It gives up all its partitions, whatever phase it is in, and ends with [`Action::Unassign`].
    pub fn on_leave<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        self.on_revoke(schedulers, self.partitions.names(), now);
    }

    /// The rules have changed, so even the records in the windows must be routed anew. The member must be steady.
    pub fn on_reload<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) {
        let parting = Parting {
            partitions: self.partitions.names(),
            is_reload: true,
        };
        self.begin_drain(schedulers, parting, now);
    }

    /// The group has gone on without this member. Others may have the partitions that it is giving up, so there is
    /// no use in draining or committing them.
    pub fn on_assignment_lost<T>(&mut self, schedulers: &mut [Scheduler<T>]) {
        match std::mem::replace(&mut self.phase, Phase::Steady) {
            Phase::Draining { parting, .. } | Phase::Committing { parting, .. } => {
                self.release(schedulers, parting)
            }
            other => self.phase = other,
        }
    }

    pub(super) fn advance_phase<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) -> Result<()> {
        match std::mem::replace(&mut self.phase, Phase::Steady) {
            Phase::Steady if self.has_doubts => {
                self.has_doubts = false;
                self.survey_doubts(schedulers);
            }
            Phase::Rewinding { mut drain, survey } => {
                if self.has_ended(&mut drain, schedulers, now) {
                    self.locate(schedulers, &survey, now)?;
                } else {
                    self.phase = Phase::Rewinding { drain, survey };
                }
            }
            Phase::Draining { mut drain, parting } => {
                if self.has_ended(&mut drain, schedulers, now) {
                    self.commit_finally(schedulers, parting, now + SHUTDOWN_TIMEOUT, now);
                } else {
                    self.phase = Phase::Draining { drain, parting };
                }
            }
            Phase::Committing { parting, deadline } => {
                self.commit_finally(schedulers, parting, deadline, now)
            }
            Phase::Skipping { mut drain, skips } => match drain.advance(schedulers, now) {
                DrainProgress::UnderWay => self.phase = Phase::Skipping { drain, skips },
                DrainProgress::Finished | DrainProgress::TimedOut => {
                    self.skip(schedulers, skips, now)?
                }
            },
            waiting @ (Phase::Steady | Phase::Surveying) => self.phase = waiting,
        }
        Ok(())
    }

    fn begin_drain<T>(&mut self, schedulers: &mut [Scheduler<T>], parting: Parting, now: Instant) {
        let mut assignments = Vec::new();
        for partition in &parting.partitions {
            self.stop_reading(schedulers, partition, Standing::Leaving, now);
            assignments.extend(self.state_of(partition).assignments());
        }
        let drain = Drain::begin(schedulers, assignments, self.drain_for, now);
        self.phase = Phase::Draining { drain, parting };
    }

    fn has_ended<T>(
        &mut self,
        drain: &mut Drain,
        schedulers: &mut [Scheduler<T>],
        now: Instant,
    ) -> bool {
        match drain.advance(schedulers, now) {
            DrainProgress::UnderWay => false,
            DrainProgress::Finished => true,
            DrainProgress::TimedOut => {
                self.actions
                    .push_back(Action::Report(Notice::DrainTimedOut));
                true
            }
        }
    }

    /// Commits until the broker has these partitions' checkpoints or the deadline comes, and then releases them.
    fn commit_finally<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        parting: Parting,
        deadline: Instant,
        now: Instant,
    ) {
        // A round that is still under way could overwrite what the next owner writes.
        let is_committed = self.commits.under_way.is_none()
            && parting
                .partitions
                .iter()
                .all(|partition| self.is_committed(schedulers, partition));
        if is_committed || parting.partitions.is_empty() {
            self.release(schedulers, parting);
        } else if now >= deadline {
            self.actions.push_back(Action::Report(Notice::NotCommitted));
            self.release(schedulers, parting);
        } else {
            self.begin_commit(schedulers, now);
            self.phase = Phase::Committing { parting, deadline };
        }
    }

    /// Drops the partitions' records. Their calls that are still under way count for nothing.
    fn release<T>(&mut self, schedulers: &mut [Scheduler<T>], parting: Parting) {
        for partition in &parting.partitions {
            let state = self
                .partitions
                .remove(partition)
                .expect("the partition is held");
            for (sink, assignment) in state.assignments() {
                schedulers[sink].revoke(assignment);
            }
        }
        if parting.is_reload {
            self.actions.push_back(Action::TakeUpRules);
            self.on_assign(parting.partitions);
        } else {
            self.actions.push_back(Action::Unassign);
        }
    }
}
