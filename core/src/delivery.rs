//! One event on its way to one sink.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_128;

use crate::event::Event;
use crate::scope::Scope;

/// A sink that can reach an input sends [`Delivery::hops`] plus one under this header, so that a loop ends.
pub const HOPS_HEADER: &str = "eventfan-hops";

/// Names a delivery. It is the same on every attempt, worker and replay, so receivers can drop repeats by it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeliveryId(pub u128);

impl DeliveryId {
    /// The id of delivering `event` to `sink`, where `with` is the route's table as compact JSON with sorted keys.
    ///
    /// An event's identity is its source, id, type, subject and data. Its time does not count, since an SDK stamps an
    /// event anew when it is sent again. Its data does, since some producers reuse their ids.
    pub fn new(event: &Event, sink: &str, with: &str) -> Self {
        let data = event.data_as_written();
        // Data can be large, and need only be told from other data of the same source and id, so a fast hash will do.
        let data = xxh3_128(data.as_bytes()).to_be_bytes();
        let subject = event.attribute("subject").unwrap_or_default();
        let names = [event.source(), event.id(), event.ty(), &subject, sink, with];
        Self::hash_bytes(names.map(str::as_bytes).into_iter().chain([&data[..]]))
    }

    /// The id by source, id and time, by which stored formats of version 1 name a delivery: the finished parts in a
    /// commit, and the dead letters and approvals of release 0.1.
    pub fn by_time(event: &Event, sink: &str, with: &str) -> Self {
        Self::hash(&[
            event.source(),
            event.id(),
            &event.attribute("time").unwrap_or_default(),
            sink,
            with,
        ])
    }

    /// The id of a part of this delivery, such as one recipient's.
    pub fn part(self, name: &str) -> Self {
        Self::hash(&[&self.to_string(), name])
    }

    /// An id that depends on these parts alone.
    pub fn hash(parts: &[&str]) -> Self {
        Self::hash_bytes(parts.iter().map(|part| part.as_bytes()))
    }

    fn hash_bytes<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(u128::from_be_bytes(
            *hasher
                .finalize()
                .first_chunk()
                .expect("SHA-256 has 32 bytes"),
        ))
    }
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0.to_be_bytes(), &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl std::str::FromStr for DeliveryId {
    type Err = std::num::ParseIntError;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(digits, 16).map(Self)
    }
}

impl fmt::Debug for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Where a record lies in Kafka.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Position {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
    /// The record's own timestamp.
    pub timestamp: Option<DateTime<Utc>>,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}@{}", self.topic, self.partition, self.offset)
    }
}

/// What a sink is handed.
#[derive(Clone)]
pub struct Delivery {
    /// Pass it on to the receiver.
    pub id: DeliveryId,
    /// The event, and all else that templates and conditions can read.
    pub scope: Scope,
    /// One of the sink's [`recipients`](crate::Sink::recipients), or whom a calling sink named.
    pub recipient: Option<String>,
    /// The record that held the event. A call from another sink has none.
    pub position: Option<Position>,
    /// The event is eventfan's own [`activity`](crate::activity). Its type and source prove nothing.
    pub is_activity: bool,
    /// Somebody will read the receiver's answer: a lookup, an approval or an HTTP caller.
    pub wants_reply: bool,
    /// An earlier attempt failed, and the receiver may still be working on it.
    pub is_retry: bool,
    /// How often eventfan has already sent this event to one of its own inputs. See [`HOPS_HEADER`].
    pub hops: u32,
    /// Lets a calling sink take back a call that still waits for its turn. One that has begun runs to its end.
    pub withdrawn: Option<CancellationToken>,
}

impl Delivery {
    /// A delivery with no recipient or position, whose reply nobody reads.
    pub fn new(id: DeliveryId, scope: Scope) -> Self {
        Self {
            id,
            scope,
            recipient: None,
            position: None,
            is_activity: false,
            wants_reply: false,
            is_retry: false,
            hops: 0,
            withdrawn: None,
        }
    }

    /// The event.
    pub fn event(&self) -> &Event {
        &self.scope.event
    }

    /// This delivery's part for one recipient.
    pub fn to(&self, recipient: String) -> Self {
        Self {
            id: self.id.part(&recipient),
            recipient: Some(recipient),
            ..self.clone()
        }
    }
}
