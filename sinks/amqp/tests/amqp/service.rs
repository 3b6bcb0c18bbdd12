//! The other side of RabbitMQ, written on amqprs so that it shares no code with lapin.

use std::time::Duration;

use amqprs::channel::{
    BasicConsumeArguments, BasicPublishArguments, Channel, ConsumerMessage, QueueDeclareArguments,
};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::{BasicProperties, FieldValue};
use tokio::sync::mpsc::UnboundedReceiver;

pub const DEADLINE: Duration = Duration::from_secs(60);

pub fn port() -> u16 {
    5672 + std::env::var("EVENTFAN_PORT_OFFSET").map_or(0, |offset| offset.parse().unwrap())
}

pub fn url(port: u16) -> String {
    format!("amqp://127.0.0.1:{port}/%2f")
}

pub fn unique(name: &str) -> String {
    format!("{name}.{:016x}", fastrand::u64(..))
}

pub struct Service {
    _connection: Connection,
    pub channel: Channel,
}

impl Service {
    pub async fn connect(port: u16) -> Self {
        let arguments = OpenConnectionArguments::new("127.0.0.1", port, "guest", "guest");
        let connection = Connection::open(&arguments)
            .await
            .expect("RabbitMQ runs: scripts/services start rabbitmq");
        Self {
            channel: connection.open_channel(None).await.unwrap(),
            _connection: connection,
        }
    }

    /// Declares a durable queue, and gives the number of messages that wait in it.
    pub async fn declare(&self, queue: &str) -> u32 {
        self.channel
            .queue_declare(QueueDeclareArguments::durable_client_named(queue))
            .await
            .unwrap()
            .unwrap()
            .1
    }

    /// Declares a durable queue and reads it.
    pub async fn listen(&self, queue: &str) -> Inbox {
        self.declare(queue).await;
        let arguments = BasicConsumeArguments::new(queue, "")
            .manual_ack(false)
            .finish();
        Inbox(self.channel.basic_consume_rx(arguments).await.unwrap().1)
    }

    pub async fn send(
        &self,
        queue: &str,
        properties: &mut BasicProperties,
        body: impl Into<Vec<u8>>,
    ) {
        let properties = properties.with_persistence(true).finish();
        self.channel
            .basic_publish(
                properties,
                body.into(),
                BasicPublishArguments::new("", queue),
            )
            .await
            .unwrap();
    }

    pub async fn answer(&self, request: &Received, body: impl Into<Vec<u8>>) {
        let mut properties = BasicProperties::default();
        properties.with_correlation_id(request.properties.correlation_id().unwrap());
        self.send(
            request.properties.reply_to().unwrap(),
            properties.with_content_type("application/json"),
            body,
        )
        .await;
    }
}

pub struct Inbox(UnboundedReceiver<ConsumerMessage>);

impl Inbox {
    pub async fn next(&mut self) -> Received {
        let message = tokio::time::timeout(DEADLINE, self.0.recv())
            .await
            .expect("a message arrives")
            .unwrap();
        let body = String::from_utf8(message.content.unwrap_or_default()).unwrap();
        Received {
            properties: message.basic_properties.unwrap(),
            body,
        }
    }
}

pub struct Received {
    pub properties: BasicProperties,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &FieldValue {
        self.properties
            .headers()
            .unwrap()
            .get(&name.try_into().unwrap())
            .expect("the header is there")
    }
}
