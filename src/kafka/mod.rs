//! Kafka clients: questions to the broker, reading outside a group, writing, and our own topics.

mod clients;
mod closer;
mod cluster;
mod context;
mod follower;
mod group_admin;
mod groups;
mod inspector;
mod lists;
mod native;
mod oauth;
mod positions;
mod producer;
mod reader;
mod tail;
mod topics;
mod truncation;

pub use self::closer::Closer;
pub use self::cluster::Kafka;
pub use self::context::{Context, Rebalance};
pub use self::follower::Follower;
pub use self::group_admin::{Commits, GroupInUse};
pub use self::inspector::Inspector;
pub use self::lists::{partition_list, partition_of};
pub use self::native::{has_queued_events, leader_epoch_of};
pub use self::positions::{Bounds, Commit, Cuts, Edge, ReadSoFar};
pub use self::reader::{Reader, position_of, record_of};
pub use self::tail::Tail;
pub use self::topics::CONTROL_PARTITIONS;
