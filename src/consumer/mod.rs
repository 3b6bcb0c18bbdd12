//! Reads Kafka for the sinks, each in a consumer group of its own, and keeps an eye on the topics.

mod broker;
mod drained;
mod group;
mod lag;
mod notices;
mod sink_consumer;
mod start;
mod thread;
mod watch;

pub use self::drained::drained;
pub use self::group::SHUTDOWN_TIMEOUT;
pub use self::lag::GroupProgress;
pub use self::sink_consumer::ConsumerSetup;
pub use self::start::unasked_history;
pub use self::thread::spawn_sink_thread;
pub use self::watch::{Health, Watch};
