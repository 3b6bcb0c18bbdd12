//! Lets the deliveries of some partitions come to rest, so that a commit can say exactly what is done.

use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Scheduler};

pub struct Drain {
    /// Each with its sink.
    assignments: Vec<(usize, AssignmentId)>,
    deadline: Instant,
}

pub enum DrainProgress {
    UnderWay,
    Finished,
    TimedOut,
}

impl Drain {
    /// Nothing new is started, and what is under way ends.
    pub fn begin<T>(
        schedulers: &mut [Scheduler<T>],
        assignments: Vec<(usize, AssignmentId)>,
        allowed: Duration,
        now: Instant,
    ) -> Self {
        for &(sink, assignment) in &assignments {
            schedulers[sink].freeze(assignment);
        }
        Self {
            assignments,
            deadline: now + allowed,
        }
    }

    pub fn advance<T>(&mut self, schedulers: &mut [Scheduler<T>], now: Instant) -> DrainProgress {
        let is_quiet = |schedulers: &[Scheduler<T>]| {
            self.assignments
                .iter()
                .all(|&(sink, id)| schedulers[sink].is_quiet(id))
        };
        if is_quiet(schedulers) {
            for &(sink, assignment) in &self.assignments {
                schedulers[sink].park_half_done_records(assignment, now);
            }
        }
        match is_quiet(schedulers) {
            true => DrainProgress::Finished,
            false if now >= self.deadline => DrainProgress::TimedOut,
            false => DrainProgress::UnderWay,
        }
    }
}
