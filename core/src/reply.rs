//! A receiver's answer, and how conditions and templates read it.

use bytes::Bytes;
use eventfan_json as json;
use serde_json::Value;

use crate::event::MAX_DEPTH;

/// A receiver's answer. It is never logged or written to a receipt.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    /// The HTTP status, if the protocol has one.
    pub status: Option<u16>,
    /// The media type of the body.
    pub content_type: Option<String>,
    /// The body.
    pub body: Bytes,
}

/// A body as JSON if it is that, and otherwise as a string.
pub fn json_or_text(body: &[u8]) -> Value {
    let text = String::from_utf8_lossy(body);
    if is_too_deep(&text) || !json::is_valid(&text) {
        text.into()
    } else {
        json::to_value(&text)
    }
}

/// Whether the text is JSON that nests deeper than an event may.
pub fn is_too_deep(text: &str) -> bool {
    json::depth(text) > Some(MAX_DEPTH)
}
