//! The ways into the stream other than Kafka itself: HTTP, RabbitMQ queues and `send`.

mod lease;
mod ledger;
mod message;
mod queue;
mod request;

use std::sync::{Arc, LazyLock};

use eventfan_core::{Event, EventError, HOPS_HEADER, MAX_SIZE};
use rdkafka::error::KafkaResult;

pub use self::ledger::{Listener, Requests};
pub use self::queue::{Input, InputConfig, InputKind, read_queues};
pub use self::request::{Answer, Ending, Expected, Request, RequestTag};
use crate::app::App;
use crate::decode::{Decoded, Decoder, Record};
use crate::kafka::{Kafka, Outgoing};
use crate::routes::Routing;

/// How often an event may come back through an input.
const MAX_HOPS: u32 = 8;

pub const TOO_LARGE: &str = "the event is larger than the Kafka topic allows";

/// Writes events to a topic, keyed so that those about one thing stay in order.
pub struct Entrance<'a> {
    pub kafka: &'a Kafka,
    pub routing: Arc<Routing>,
    pub topic: &'a str,
    pub hops: u32,
    pub request: Option<RequestTag>,
}

impl<'a> Entrance<'a> {
    /// To `topic`, or else to the first that the config reads.
    pub fn new(app: &'a App, topic: Option<&'a str>) -> Self {
        let topic = topic.unwrap_or(&app.config.kafka.topics[0]);
        Self { kafka: &app.kafka, routing: app.routing(), topic, hops: 0, request: None }
    }

    /// Queues the event at once. The future ends when Kafka has it.
    pub fn send(&self, event: &Event) -> impl Future<Output = KafkaResult<()>> + Send + use<> {
        let case = self.routing.scope(event.clone(), false).case;
        let key = case
            .as_deref()
            .map(Into::into)
            .or_else(|| event.attribute("partitionkey"))
            .or_else(|| event.attribute("subject"));
        let hops = (self.hops > 0).then(|| (HOPS_HEADER, self.hops.to_string()));
        let request = self.request.map(|tag| (RequestTag::HEADER, tag.to_string()));
        let own = hops.iter().chain(&request).map(|(name, value)| (*name, Some(value.as_bytes())));
        let headers: Vec<_> = std::iter::once(Outgoing::STRUCTURED).chain(own).collect();
        let (key, value) = (key.as_deref().map(str::as_bytes), Some(event.json().as_bytes()));
        self.kafka.send(Outgoing { topic: self.topic, key, headers: &headers, value })
    }
}

/// The events of an HTTP request or a queue's message. One bad event spoils them all.
pub fn events_in(record: &Record) -> Result<Vec<Event>, EventError> {
    static DECODER: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(&[]).for_input());
    match DECODER.decode(record) {
        Decoded { unreadable: Some(error), .. } => Err(error),
        Decoded { skipped: Some(_), .. } => Err(EventError("the body holds no event".into())),
        // Binary data grows by a third as base64, and the worker must be able to read what it accepts.
        Decoded { events, .. } if events.iter().any(|event| event.json().len() > MAX_SIZE) => {
            Err(EventError(format!("in structured form, the event is over the limit of {MAX_SIZE} bytes")))
        }
        Decoded { events, .. } => Ok(events),
    }
}

/// The count in a [`HOPS_HEADER`].
pub fn hops_in(header: Option<&[u8]>) -> u32 {
    header.and_then(|count| str::from_utf8(count).ok()?.parse().ok()).unwrap_or(0)
}

pub fn check_hops(hops: u32) -> Result<(), EventError> {
    match hops {
        ..=MAX_HOPS => Ok(()),
        _ => {
            Err(EventError(format!("the event has come back over {MAX_HOPS} times: a sink feeds this input in a loop")))
        }
    }
}

/// A number that nobody can guess.
pub fn random_id() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    u128::from_le_bytes(bytes)
}
