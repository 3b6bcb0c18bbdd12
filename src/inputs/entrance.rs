//! Writes events into the stream.

use std::sync::Arc;

use eventfan_core::{Event, HOPS_HEADER};
use eventfan_engine::{Engine, Outgoing, Producer, RequestTag, Routing, Sending};

/// Writes events to a topic, keyed so that those about one thing stay in order.
pub struct Entrance<'a> {
    producer: &'a dyn Producer,
    routing: Arc<Routing>,
    pub topic: &'a str,
    pub hops: u32,
    pub request: Option<RequestTag>,
}

impl<'a> Entrance<'a> {
    pub fn new(engine: &'a Engine, topic: &'a str) -> Self {
        Self {
            producer: &*engine.journal.producer,
            routing: engine.routing(),
            topic,
            hops: 0,
            request: None,
        }
    }

    /// Queues the event at once. The future ends when Kafka has it.
    pub fn send(&self, event: &Event) -> Sending {
        let case = self.routing.scope(event.clone(), false).case;
        let key = case
            .as_deref()
            .map(Into::into)
            .or_else(|| event.attribute("partitionkey"))
            .or_else(|| event.attribute("subject"));
        let hops = (self.hops > 0).then(|| (HOPS_HEADER, self.hops.to_string()));
        let request = self
            .request
            .map(|tag| (RequestTag::HEADER, tag.to_string()));
        let own = hops
            .iter()
            .chain(&request)
            .map(|(name, value)| (*name, Some(value.as_bytes())));
        let headers: Vec<_> = std::iter::once(Outgoing::STRUCTURED).chain(own).collect();
        let key = key.as_deref().map(str::as_bytes);
        let value = Some(event.json().as_bytes());
        self.producer.send(Outgoing {
            topic: self.topic,
            key,
            headers: &headers,
            value,
        })
    }
}
