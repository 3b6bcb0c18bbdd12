//! Reads Kafka for the sinks of each group, and keeps an eye on the topics.

mod beginning;
mod broker;
mod choice;
mod drained;
mod group;
mod group_consumer;
mod lag;
mod lots;
mod notices;
mod orders;
mod places;
mod plan;
mod readers;
mod setup;
mod status;
mod task;
mod watch;

pub use self::choice::Choice;
pub use self::drained::drained;
pub use self::group::SHUTDOWN_TIMEOUT;
pub use self::lag::{Progress, progress_of};
pub use self::places::{Place, Surveyor};
pub use self::setup::{Group, Setup};
pub use self::task::run_group;
pub use self::watch::{Health, Watch};
