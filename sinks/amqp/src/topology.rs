//! The exchanges, queues and bindings that a config declares.

use eventfan_core::{ConfigError, List};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, ExchangeKind};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::fields::{Arguments, Name};

/// What to declare on each connection. Declaring what is already there changes nothing.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    /// Exchanges.
    exchanges: Vec<Exchange>,
    /// Queues.
    queues: Vec<Queue>,
    /// Bindings from an exchange to queues or other exchanges.
    bindings: Vec<Binding>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exchange {
    /// Its name.
    name: Name,
    /// How it routes.
    #[serde(rename = "type")]
    routing: Routing,
    /// Whether it outlives a restart of the broker.
    #[serde(default = "yes")]
    durable: bool,
    /// Whether the broker deletes it when its last binding goes.
    #[serde(default)]
    auto_delete: bool,
    /// Such as `alternate-exchange`.
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Routing {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Queue {
    /// Its name.
    name: Name,
    /// Whether it outlives a restart of the broker.
    #[serde(default = "yes")]
    durable: bool,
    /// Whether the broker deletes it when its last consumer goes.
    #[serde(default)]
    auto_delete: bool,
    /// Such as `x-queue-type`.
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Binding {
    /// The exchange that messages come from.
    from: Name,
    /// The routing key, or a topic exchange's pattern.
    #[serde(default)]
    key: Name,
    /// The queue or queues that get them.
    #[serde(default)]
    queue: List<Name>,
    /// The exchange or exchanges that get them.
    #[serde(default)]
    exchange: List<Name>,
    /// For a headers exchange: `x-match`, and the headers to match.
    #[serde(default)]
    arguments: Arguments,
}

fn yes() -> bool {
    true
}

impl Topology {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        match self
            .bindings
            .iter()
            .position(|binding| binding.queue.is_empty() && binding.exchange.is_empty())
        {
            Some(place) => Err(ConfigError::new(
                "add `queue` or `exchange`, to say where messages go",
            )
            .at(place)
            .at("bindings")
            .at("declare")),
            None => Ok(()),
        }
    }

    pub(crate) fn has_exchange(&self, name: &Name) -> bool {
        self.exchanges.iter().any(|exchange| exchange.name == *name)
    }

    pub(crate) fn has_queue(&self, name: &Name) -> bool {
        self.queues.iter().any(|queue| queue.name == *name)
    }

    pub(crate) async fn declare(&self, channel: &Channel) -> lapin::Result<()> {
        for &Exchange {
            ref name,
            routing,
            durable,
            auto_delete,
            ref arguments,
        } in &self.exchanges
        {
            let kind = match routing {
                Routing::Direct => ExchangeKind::Direct,
                Routing::Fanout => ExchangeKind::Fanout,
                Routing::Topic => ExchangeKind::Topic,
                Routing::Headers => ExchangeKind::Headers,
            };
            let options = ExchangeDeclareOptions {
                durable,
                auto_delete,
                ..Default::default()
            };
            channel
                .exchange_declare(name.short(), kind, options, arguments.0.clone())
                .await?;
        }
        for &Queue {
            ref name,
            durable,
            auto_delete,
            ref arguments,
        } in &self.queues
        {
            let options = QueueDeclareOptions {
                durable,
                auto_delete,
                ..Default::default()
            };
            channel
                .queue_declare(name.short(), options, arguments.0.clone())
                .await?;
        }
        for Binding {
            from,
            key,
            queue,
            exchange,
            arguments: Arguments(arguments),
        } in &self.bindings
        {
            for to in queue.iter() {
                channel
                    .queue_bind(
                        to.short(),
                        from.short(),
                        key.short(),
                        <_>::default(),
                        arguments.clone(),
                    )
                    .await?;
            }
            for to in exchange.iter() {
                channel
                    .exchange_bind(
                        to.short(),
                        from.short(),
                        key.short(),
                        <_>::default(),
                        arguments.clone(),
                    )
                    .await?;
            }
        }
        Ok(())
    }
}
