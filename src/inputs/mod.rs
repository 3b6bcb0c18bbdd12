//! The ways into the stream other than Kafka itself: HTTP, RabbitMQ queues and `send`.

mod checks;
mod entrance;
mod lease;
mod message;
mod queue;

pub use self::checks::{check_hops, events_in};
pub use self::entrance::Entrance;
pub use self::queue::{Input, read_queues};
