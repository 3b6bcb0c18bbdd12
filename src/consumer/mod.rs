//! Reads Kafka for the sinks of each group, and keeps an eye on the topics.

mod broker;
mod drained;
mod group;
mod group_consumer;
mod lag;
mod lots;
mod notices;
mod orders;
mod plan;
mod readers;
mod setup;
mod status;
mod task;
mod watch;

pub use self::drained::drained;
pub use self::group::SHUTDOWN_TIMEOUT;
pub use self::lag::progress_of;
pub use self::plan::unasked_history;
pub use self::setup::{Group, Setup};
pub use self::task::run_group;
pub use self::watch::{Health, Watch};
