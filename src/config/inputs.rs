//! The `[inputs.*]` tables.

use std::num::NonZeroU16;

use eventfan_amqp::{Name, Topology};
use eventfan_core::{List, Login, Secret, Template, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

/// RabbitMQ queues whose messages join the stream.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputConfig {
    /// The protocol.
    #[serde(default)]
    pub kind: InputKind,
    /// Such as `amqps://user:password@host:5671/vhost`.
    pub url: Secret,
    /// The login, unless it is in `url`.
    pub auth: Option<Login>,
    /// Certificates for `amqps://`.
    #[serde(default)]
    pub tls: Tls,
    /// The queue or queues.
    pub queue: List<Name>,
    /// Exchanges, queues and bindings to declare.
    #[serde(default)]
    pub declare: Topology,
    /// The topic to write to, if not the first of `kafka.topics`.
    pub topic: Option<String>,
    /// The type of plain JSON messages. Without it, only CloudEvents are taken.
    #[serde(rename = "type")]
    pub ty: Option<Template>,
    /// Their source, if not `/amqp/<queue>`.
    pub source: Option<Template>,
    /// Their id, if not the message's `message_id`, or else a random one.
    pub id: Option<Template>,
    /// Their subject.
    pub subject: Option<Template>,
    /// Let several consumers read a queue at once, which gives up its order.
    #[serde(default)]
    pub shared: bool,
    /// The most messages from each queue that are on their way to Kafka.
    #[serde(default = "default_prefetch")]
    pub prefetch: NonZeroU16,
}

/// The protocol of an input.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputKind {
    /// AMQP 0-9-1.
    #[default]
    Amqp,
}

fn default_prefetch() -> NonZeroU16 {
    NonZeroU16::new(256).expect("it is not zero")
}
