//! The sink: publishes a delivery, waits for a reply if one is due, and judges the outcome.

use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{
    ConfigError, Delivery, Done, Failure, Login, Secret, Setup, Sink, Tls, Verdict,
};
use lapin::options::ExchangeDeclareOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::{Channel, ErrorKind, ExchangeKind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::broker::Broker;
use crate::fields::Name;
use crate::message::{Format, Message, With};
use crate::publisher::{PublishResult, Publisher};
use crate::replies::{ReplyQueue, ReturnAddress};
use crate::slot::Slot;
use crate::topology::Topology;

/// Publishes to a RabbitMQ exchange.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Such as `amqps://user:password@host:5671/vhost`.
    url: Secret,
    /// The login, unless it is in `url`.
    auth: Option<Login>,
    /// Certificates for `amqps://`.
    #[serde(default)]
    tls: Tls,
    /// The exchange. With none, the routing key names a queue.
    #[serde(default)]
    exchange: Name,
    /// What a message's body holds.
    #[serde(default)]
    format: Format,
    /// Exchanges, queues and bindings to declare.
    #[serde(default)]
    declare: Topology,
}

/// Publishes persistent, mandatory, confirmed messages to one exchange.
pub struct Amqp {
    broker: Broker,
    exchange: Name,
    format: Format,
    /// A little under the engine's time-out, so that the cause can say what was missing.
    patience: Duration,
    publisher: Slot<Publisher>,
    replies: Slot<ReplyQueue>,
    one_at_a_time: Mutex<()>,
}

impl Sink for Amqp {
    type Config = Config;
    type With = With;

    /// Each call waits for a confirm, which waits for the broker's disk.
    const CONCURRENCY: usize = 1024;

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let client_name = format!("eventfan {} sink {}", setup.worker.name(), setup.name);
        Ok(Self {
            broker: Broker::new(
                &config.url,
                config.auth.as_ref(),
                &config.tls,
                config.declare,
                client_name,
            )?,
            exchange: config.exchange,
            format: config.format,
            patience: setup.timeout.mul_f64(0.99),
            publisher: Slot::default(),
            replies: Slot::default(),
            one_at_a_time: Mutex::default(),
        })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        if with.json.is_some() && with.format.is_some() {
            Err(ConfigError::new("`json` is the body, so leave `format` out").at("format"))
        } else {
            Ok(())
        }
    }

    fn awaits_reply(&self, with: &With) -> bool {
        with.reply == Some(true)
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let deadline = with
            .awaits_reply(delivery)
            .then(|| Instant::now() + self.patience);
        let message = Arc::new(Message::render(with, self.format, delivery).await?);
        match deadline {
            Some(deadline) => {
                Box::pin(self.request(&message, with.own_reply_queue, deadline)).await
            }
            // All calls share one task's budget. Once that is spent, each further call would be polled in vain.
            None => tokio::task::unconstrained(self.publish(&message, None))
                .await
                .map(|()| Done::default()),
        }
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        Ok(Message::render(with, self.format, delivery)
            .await?
            .preview(&self.exchange))
    }

    async fn check(&self) -> Result<String, Failure> {
        let channel = self.broker.channel().await?;
        if !self.exchange.as_str().is_empty() && !self.broker.topology.has_exchange(&self.exchange)
        {
            let passive = ExchangeDeclareOptions {
                passive: true,
                ..Default::default()
            };
            let found = channel.exchange_declare(
                self.exchange.short(),
                ExchangeKind::Direct,
                passive,
                <_>::default(),
            );
            found
                .await
                .map_err(|error| self.broker.unavailable(error))?;
        }
        Ok(self.broker.to_string())
    }
}

impl Amqp {
    async fn request(&self, message: &Arc<Message>, own_queue: bool, deadline: Instant) -> Verdict {
        let open = || async {
            ReplyQueue::open(self.broker.channel().await?, own_queue)
                .await
                .map_err(|e| self.broker.unavailable(e))
        };
        let queue = if own_queue {
            Arc::new(open().await?)
        } else {
            self.replies.get(ReplyQueue::is_open, open).await?
        };
        let mut expected = queue.expect();
        self.publish(message, Some(&expected.address)).await?;
        match timeout_at(deadline, expected.reply()).await {
            Ok(Some(reply)) => Ok(Done { reply: Some(reply) }),
            Ok(None) => Err(self
                .broker
                .unavailable("the reply queue was lost before the reply came")),
            Err(_) => Err(Failure::retry(format!(
                "{} was queued, but no reply came in time",
                self.describe(message)
            ))),
        }
    }

    async fn publish(
        &self,
        message: &Arc<Message>,
        reply: Option<&ReturnAddress>,
    ) -> Result<(), Failure> {
        let connection = self.broker.connection().await?;
        if connection.status().blocked() {
            return Err(self
                .broker
                .unavailable("it blocks publishers, for lack of memory or disk space"));
        }
        let properties =
            || message.properties(connection.configuration().frame_max() as usize, reply);
        let open = || async {
            self.start_publisher(self.broker.declared_channel().await?)
                .await
        };
        let shared = self.publisher.get(Publisher::is_open, open).await?;
        let mut outcome = shared.publish(message.clone(), properties()?).await;
        if matches!(&outcome, PublishResult::Failed(error) if blames_a_message(error)) {
            outcome = Box::pin(self.publish_alone(message, properties()?)).await?;
        }
        let failed = |what: &str| format!("{} {what}", self.describe(message));
        match outcome {
            PublishResult::Queued => Ok(()),
            PublishResult::Unroutable => Err(Failure::retry(failed(
                "is unroutable: no queue is bound for it",
            ))),
            PublishResult::Refused => Err(Failure::retry(failed(
                "was refused by a queue, which may be full",
            ))),
            PublishResult::Failed(error) if blames_a_message(&error) => Err(Failure::reject(error)),
            PublishResult::Failed(error) => Err(self.broker.unavailable(error)),
        }
    }

    /// The broker refuses a message by closing its channel, which fails all that were in flight with it. On a channel
    /// of its own, each shows whether it was the cause.
    async fn publish_alone(
        &self,
        message: &Arc<Message>,
        properties: lapin::BasicProperties,
    ) -> Result<PublishResult, Failure> {
        let _turn = self.one_at_a_time.lock().await;
        let publisher = self.start_publisher(self.broker.channel().await?).await?;
        Ok(publisher.publish(message.clone(), properties).await)
    }

    async fn start_publisher(&self, channel: Channel) -> Result<Publisher, Failure> {
        Publisher::start(channel, self.exchange.short())
            .await
            .map_err(|error| self.broker.unavailable(error))
    }

    fn describe(&self, message: &Message) -> String {
        format!(
            "the message to the exchange `{}` with the key `{}`",
            self.exchange.as_str(),
            message.routing_key
        )
    }
}

/// Whether the broker objects to one message, such as its size or its topic, and not to the sink.
fn blames_a_message(error: &lapin::Error) -> bool {
    let ErrorKind::ProtocolError(error) = error.kind() else {
        return false;
    };
    match error.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => true,
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => {
            error.get_message().as_str().contains("access to topic")
        }
        _ => false,
    }
}
