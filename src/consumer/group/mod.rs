//! The decisions of one member of a consumer group: what to read for which sink, what to commit and give up, and when.
//!
//! There is no I/O here. What the Kafka clients report goes into a [`Member`] with the time, and [`Action`]s come out.
//! `member` has the state, and each of these adds one kind of decision to it:
//!
//! - `intake`: whether to poll a reader, and whether a record is new.
//! - `detaching`: when a sink that holds the others up gets off its reader.
//! - `seating`: which reader it rides next, until it has caught up.
//! - `commit`, `locate` and `rebalance`: what to commit, where to go on from, and how to hand partitions over.

mod commit;
mod detaching;
mod drain;
mod intake;
mod locate;
mod member;
mod messages;
mod partitions;
mod rebalance;
mod seating;
#[cfg(test)]
mod simulation;
mod skipping;

pub use self::intake::Fetched;
pub use self::member::Member;
pub use self::messages::{Action, CommitRound, Found, Gap, Notice, Survey, SurveyRequest};
pub use self::partitions::READERS;
pub use self::rebalance::SHUTDOWN_TIMEOUT;
