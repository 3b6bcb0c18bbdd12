//! A record, and what it turns out to hold.

use eventfan_core::{Event, EventError};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A Kafka record, or any other message with headers.
#[derive(Debug, Clone, Default)]
pub struct Record<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
    /// The value.
    pub value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// The last header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers
            .iter()
            .rev()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .and_then(|(_, value)| *value)
    }
}

/// Why a record holds no event, and is no fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    /// It has no value and no event headers, or is an empty batch.
    Tombstone,
    /// An outbox row was deleted or updated.
    Delete,
    /// A connector says that it is alive.
    Heartbeat,
    /// A PostgreSQL session wrote a message to the log that is no JSON object.
    LogicalMessage,
}

impl Skip {
    /// Every reason, with its word. A reason's number is its place here.
    pub const ALL: [(Skip, &str); 4] = [
        (Skip::Tombstone, "tombstone"),
        (Skip::Delete, "delete"),
        (Skip::Heartbeat, "heartbeat"),
        (Skip::LogicalMessage, "logical_message"),
    ];
}

/// A hash of an event's source and id.
pub fn name_of(source: &str, id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(source.as_bytes()))
}

/// What a record holds.
#[derive(Debug, Default)]
pub struct Decoded {
    /// Its events, in order.
    pub events: Vec<Event>,
    /// The [name](name_of) of its one event, if that was not read since its type is not wanted.
    pub passed_over: Option<u64>,
    /// Why it holds none.
    pub skipped: Option<Skip>,
    /// Why it, or part of it, cannot be read.
    pub unreadable: Option<EventError>,
    /// For a batch, the elements that cannot be read, as a JSON array.
    pub unreadable_part: Option<String>,
    /// Each event's JSON is the record's value or an element of it, so it can stand in for the value.
    pub verbatim: bool,
}
