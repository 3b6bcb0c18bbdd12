//! Kafka clients: questions to the broker, reading outside a group, writing, and our own topics.

mod clients;
mod closer;
mod cluster;
mod context;
mod inspector;
mod lists;
mod native;
mod oauth;
mod positions;
mod producer;
mod reader;
mod topics;
mod truncation;

pub use self::cluster::Kafka;
pub use self::context::{Context, Rebalance};
pub use self::inspector::Inspector;
pub use self::lists::{partition_list, partition_of};
pub use self::native::{leader_epoch_of, set_leader_epoch_at};
pub use self::positions::{Bounds, Commit, Edge, ReadSoFar};
pub use self::producer::KafkaProducer;
pub use self::reader::{Reader, position_of, record_of};
