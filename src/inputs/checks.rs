//! What an input takes: readable events that have not gone round in a loop.

use std::sync::LazyLock;

use eventfan_core::{Event, EventError, MAX_SIZE};
use eventfan_decode::{Decoded, Decoder, Record};

/// How often an event may come back through an input.
const MAX_HOPS: u32 = 8;

/// The events of an HTTP request or a queue's message. One bad event spoils them all.
pub fn events_in(record: &Record) -> Result<Vec<Event>, EventError> {
    static DECODER: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(&[]).for_input());
    match DECODER.decode(record) {
        Decoded {
            unreadable: Some(error),
            ..
        } => Err(error),
        Decoded {
            skipped: Some(_), ..
        } => Err(EventError("the body holds no event".into())),
        // Binary data grows by a third as base64, and the worker must be able to read what it accepts.
        Decoded { events, .. } if events.iter().any(|event| event.json().len() > MAX_SIZE) => {
            Err(EventError(format!(
                "in structured form, the event is over the limit of {MAX_SIZE} bytes"
            )))
        }
        Decoded { events, .. } => Ok(events),
    }
}

pub fn check_hops(hops: u32) -> Result<(), EventError> {
    match hops {
        ..=MAX_HOPS => Ok(()),
        _ => Err(EventError(format!(
            "the event has come back over {MAX_HOPS} times: a sink feeds this input in a loop"
        ))),
    }
}
