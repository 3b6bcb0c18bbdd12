//! A message from a queue.

use lapin::message::Delivery;
use lapin::types::ShortString;
use serde_json::{Map, Value};

use crate::fields;

/// A message from a queue.
#[derive(Debug, Clone, Default)]
pub struct Incoming {
    /// The exchange that it was published to.
    pub exchange: String,
    /// Its routing key.
    pub routing_key: String,
    /// Its `message_id` property.
    pub message_id: Option<String>,
    /// Its `content_type` property.
    pub content_type: Option<String>,
    /// Those of its headers that are text, whole numbers or flags.
    pub headers: Map<String, Value>,
    /// Its body.
    pub body: Vec<u8>,
}

impl From<Delivery> for Incoming {
    fn from(
        Delivery {
            exchange,
            routing_key,
            properties,
            data,
            ..
        }: Delivery,
    ) -> Self {
        let text = |property: &Option<ShortString>| {
            property
                .as_ref()
                .filter(|t| !t.is_empty())
                .map(|t| t.to_string())
        };
        let headers = properties.headers().iter().flatten();
        Self {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            message_id: text(properties.message_id()),
            content_type: text(properties.content_type()),
            headers: headers
                .filter_map(|(name, value)| Some((name.to_string(), fields::scalar(value)?)))
                .collect(),
            body: data,
        }
    }
}
