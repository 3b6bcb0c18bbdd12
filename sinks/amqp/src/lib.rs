//! RabbitMQ for eventfan, over AMQP 0-9-1: the [`Amqp`] sink, and a [`Consumer`] for inputs.

mod broker;
mod consumer;
mod fields;
mod incoming;
mod message;
mod publisher;
mod replies;
mod sink;
mod slot;
mod stream;
mod topology;

pub use self::broker::Broker;
pub use self::consumer::Consumer;
pub use self::fields::Name;
pub use self::incoming::Incoming;
pub use self::message::{Format, With};
pub use self::sink::{Amqp, Config};
pub use self::stream::Bookmark;
pub use self::topology::Topology;
