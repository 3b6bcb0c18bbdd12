//! RabbitMQ for eventfan, over AMQP 0-9-1: the [`Amqp`] sink, and a [`Consumer`] for inputs.

mod broker;
mod consumer;
mod fields;
mod message;
mod publisher;
mod replies;
mod sink;
mod slot;
mod stream;
mod topology;

pub use broker::Broker;
pub use consumer::{Consumer, Incoming};
pub use fields::Name;
pub use message::{Format, With};
pub use sink::{Amqp, Config};
pub use stream::Bookmark;
pub use topology::Topology;
