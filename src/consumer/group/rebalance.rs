//! Takes a member through its phases: partitions are surveyed before they are read, and drained and committed before
//! they are given up.

use std::time::{Duration, Instant};

use eventfan_engine::{Partition, Scheduler};

use super::drain::{Drain, DrainProgress};
use super::member::{Member, Occasion, Phase};
use super::messages::{Action, Notice};

/// How long the last commit, and leaving the group, may each take.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

impl Member {
    /// The group offers these partitions, and waits for [`Action::Assign`]. The member must be reading.
    pub fn on_assign<T>(&mut self, scheduler: &Scheduler<T>, partitions: Vec<Partition>) {
        self.begin_survey(scheduler, partitions, Occasion::Assigned);
    }

    /// The group wants these partitions back, and waits for [`Action::Unassign`]. The member must be reading, unless
    /// it gives up all of its partitions in order to leave.
    pub fn on_revoke<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partitions: Vec<Partition>,
        now: Instant,
    ) {
        let held = partitions
            .iter()
            .filter_map(|partition| self.partitions.get(partition));
        let drain = Drain::begin(
            scheduler,
            held.map(|state| state.assignment).collect(),
            self.drain_for,
            now,
        );
        self.phase = Phase::Draining { drain, partitions };
    }

    /// The group has gone on without this member. Others may have the partitions that it is giving up, so there is
    /// no use in draining or committing them.
    pub fn on_assignment_lost<T>(&mut self, scheduler: &mut Scheduler<T>, now: Instant) {
        if let Phase::Draining { partitions, .. } | Phase::Committing { partitions, .. } =
            &mut self.phase
        {
            let partitions = std::mem::take(partitions);
            self.release(scheduler, &partitions, now);
        }
    }

    pub(super) fn advance_phase<T>(&mut self, scheduler: &mut Scheduler<T>, now: Instant) {
        match std::mem::replace(&mut self.phase, Phase::Reading) {
            Phase::Reading if self.in_doubt.is_empty() => {}
            Phase::Reading => {
                let partitions = std::mem::take(&mut self.in_doubt).into_iter().collect();
                self.begin_survey(scheduler, partitions, Occasion::InDoubt);
            }
            surveying @ Phase::Surveying(_) => self.phase = surveying,
            Phase::Rewinding {
                mut drain,
                survey,
                occasion,
            } => {
                if !self.has_ended(&mut drain, scheduler, now) {
                    self.phase = Phase::Rewinding {
                        drain,
                        survey,
                        occasion,
                    };
                    return;
                }
                let positions = self.locate(scheduler, &survey, now);
                self.actions.push_back(match occasion {
                    Occasion::Assigned => Action::Assign(positions),
                    Occasion::InDoubt => Action::Seek(positions),
                });
            }
            Phase::Draining {
                mut drain,
                partitions,
            } => {
                if self.has_ended(&mut drain, scheduler, now) {
                    self.commit_finally(scheduler, partitions, now + SHUTDOWN_TIMEOUT, now);
                } else {
                    self.phase = Phase::Draining { drain, partitions };
                }
            }
            Phase::Committing {
                partitions,
                deadline,
            } => self.commit_finally(scheduler, partitions, deadline, now),
        }
    }

    fn has_ended<T>(
        &mut self,
        drain: &mut Drain,
        scheduler: &mut Scheduler<T>,
        now: Instant,
    ) -> bool {
        match drain.advance(scheduler, now) {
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
        scheduler: &mut Scheduler<T>,
        partitions: Vec<Partition>,
        deadline: Instant,
        now: Instant,
    ) {
        if partitions
            .iter()
            .all(|partition| self.is_committed(scheduler, partition))
        {
            self.release(scheduler, &partitions, now);
        } else if now >= deadline {
            self.actions.push_back(Action::Report(Notice::NotCommitted));
            self.release(scheduler, &partitions, now);
        } else {
            self.begin_commit(scheduler, now);
            self.phase = Phase::Committing {
                partitions,
                deadline,
            };
        }
    }

    fn release<T>(&mut self, scheduler: &mut Scheduler<T>, partitions: &[Partition], now: Instant) {
        for partition in partitions {
            self.forget(scheduler, partition, now);
            self.in_doubt.remove(partition);
        }
        self.actions.push_back(Action::Unassign);
        self.phase = Phase::Reading;
    }
}
