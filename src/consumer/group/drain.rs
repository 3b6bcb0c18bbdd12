//! Lets the deliveries of some partitions come to rest, so that a commit can say exactly what is done.

use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Scheduler};

pub struct Drain {
    assignments: Vec<AssignmentId>,
    stage: Stage,
    halfway: Instant,
    deadline: Instant,
}

enum Stage {
    /// Nothing new is started, and what is under way ends.
    Settling,
    /// A large batch that is half done has more finished parts than a commit can name, so it is finished first.
    FinishingBatches,
    SettlingAgain,
}

pub enum DrainProgress {
    UnderWay,
    Finished,
    TimedOut,
}

impl Drain {
    pub fn begin<T>(
        scheduler: &mut Scheduler<T>,
        assignments: Vec<AssignmentId>,
        allowed: Duration,
        now: Instant,
    ) -> Self {
        let drain = Self {
            assignments,
            stage: Stage::Settling,
            halfway: now + allowed / 2,
            deadline: now + allowed,
        };
        drain.set_frozen(scheduler, true);
        drain
    }

    pub fn advance<T>(&mut self, scheduler: &mut Scheduler<T>, now: Instant) -> DrainProgress {
        loop {
            let is_quiet = self.all(|id| scheduler.is_quiet(id));
            match self.stage {
                Stage::Settling
                    if is_quiet && !self.all(|id| scheduler.offsets(id).checkpoint().fits()) =>
                {
                    self.set_frozen(scheduler, false);
                    self.stage = Stage::FinishingBatches;
                }
                Stage::FinishingBatches
                    if now >= self.halfway || self.all(|id| scheduler.offsets(id).is_empty()) =>
                {
                    self.set_frozen(scheduler, true);
                    self.stage = Stage::SettlingAgain;
                }
                Stage::FinishingBatches => return DrainProgress::UnderWay,
                _ if is_quiet => return DrainProgress::Finished,
                _ if now >= self.deadline => return DrainProgress::TimedOut,
                _ => return DrainProgress::UnderWay,
            }
        }
    }

    fn all(&self, holds: impl Fn(AssignmentId) -> bool) -> bool {
        self.assignments.iter().copied().all(holds)
    }

    fn set_frozen<T>(&self, scheduler: &mut Scheduler<T>, is_frozen: bool) {
        for id in &self.assignments {
            scheduler.set_frozen(*id, is_frozen);
        }
    }
}
