//! The id of an approval. It follows from the request, so that workers who race to open one meet at one document.

use eventfan_core::{DeliveryId, Event};

/// Of the first approval with this key, which by default is a case.
pub fn of_key(sink: &str, key: &str) -> String {
    DeliveryId::hash(&[sink, key]).to_string()
}

/// Of the approval that takes the key over once this one has expired.
pub fn of_successor(id: &str) -> String {
    DeliveryId::hash(&[id, "successor", ""]).to_string()
}

/// Of the approval of an event that has no key.
pub fn of_event(sink: &str, event: &Event) -> String {
    DeliveryId::new(event, sink, "").to_string()
}

/// The same, if release 0.1 opened it.
pub fn of_event_by_time(sink: &str, event: &Event) -> String {
    DeliveryId::by_time(event, sink, "").to_string()
}

pub fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
