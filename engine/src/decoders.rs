//! Chooses the decoder for a topic.

use eventfan_decode::{Decoder, Outbox};

pub struct Decoders {
    /// For producers' events.
    pub events: Decoder,
    activity: Decoder,
    activity_topic: String,
}

impl Decoders {
    pub fn new(outboxes: &[Outbox], activity_topic: String) -> Self {
        Self {
            events: Decoder::new(outboxes),
            activity: Decoder::for_activity(),
            activity_topic,
        }
    }

    /// Whether a topic's records are eventfan's own activity. An event's type and source prove nothing.
    pub fn is_activity(&self, topic: &str) -> bool {
        topic == self.activity_topic
    }

    pub fn for_topic(&self, topic: &str) -> &Decoder {
        if self.is_activity(topic) {
            &self.activity
        } else {
            &self.events
        }
    }
}
