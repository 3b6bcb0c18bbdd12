//! The decisions of one member of a consumer group: what to read, pause, commit and give up, and when.
//!
//! There is no I/O here. What the Kafka client reports goes into a [`Member`] with the time, and [`Action`]s come out.
//! `member` has the state, and `intake`, `commit`, `locate` and `rebalance` each add one kind of decision to it.

mod commit;
mod drain;
mod intake;
mod locate;
mod member;
mod messages;
mod partitions;
mod rebalance;
#[cfg(test)]
mod simulation;

pub use self::intake::Fetched;
pub use self::member::Member;
pub use self::messages::{Action, CommitEntry, CommitResult, Gap, Notice, Survey, SurveyRequest};
pub use self::rebalance::SHUTDOWN_TIMEOUT;
