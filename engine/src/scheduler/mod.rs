//! Decides what one sink is sent, and when. It has no I/O: records, verdicts and the time go in, and calls and
//! checkpoints come out.
//!
//! A job goes from its key's lane to `ready`, out in a [`Call`], and back through [`Scheduler::settle`]. From there it
//! goes to `waiting` for a retry, or ends in a [`PendingReport`], which keeps its record unfinished
//! until its receipt or dead letter is in Kafka.

mod checkpoint;
mod health;
mod job;
mod offsets;
mod queues;
mod settle;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub use self::checkpoint::Checkpoint;
pub use self::job::{AssignmentId, Attempted, Call, Concluded, Job, PendingReport};
pub use self::offsets::RecordInfo;
pub use self::queues::{Limits, Scheduler};
