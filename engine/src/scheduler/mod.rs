//! Decides what one sink is sent, and when. Records, verdicts and the time go in, and calls, chores and checkpoints
//! come out. Its only I/O is the scratch file of each partition's [`Lot`].
//!
//! A job goes from its key's lane to `ready`, out in a [`Call`], and back through [`Scheduler::settle`]. From there it
//! goes to `waiting` for a quick retry, is parked, or ends. A [`PendingReport`] keeps its record unfinished until its
//! row, receipt or dead letter is in Kafka. A parked job is revived when it is due, and goes the same way again.

mod calls;
mod checkpoint;
mod failures;
mod health;
mod job;
mod lot;
mod offsets;
mod parking;
mod queues;
mod settle;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod tries;

pub use self::checkpoint::{Checkpoint, PastStart};
pub use self::job::{AssignmentId, Attempted, Call, Concluded, Job, PendingReport};
pub use self::lot::{Lot, Slip};
pub use self::offsets::RecordInfo;
pub use self::parking::{Chore, Parking, Revival, Withdrawal};
pub use self::queues::{Limits, Scheduler};
