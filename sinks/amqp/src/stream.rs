//! RabbitMQ streams. The broker keeps no position in them, so each consumer must say where it goes on.

use std::time::Duration;

use eventfan_core::{DeliveryId, Failure};
use futures::StreamExt;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::fields;
use crate::fields::Name;
use crate::incoming::Incoming;

const OFFSET: &str = "x-stream-offset";
/// A stream that shows no message at an offset for this long is taken to end before it.
const PEEK_TIMEOUT: Duration = Duration::from_secs(5);

/// The last message of a stream that has been kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    offset: i64,
    /// Tells the message from one at the same offset of a stream that was made anew.
    digest: String,
}

impl Bookmark {
    /// The one that lies further on in the stream.
    pub fn later_of(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter()
            .chain(b)
            .max_by_key(|bookmark| bookmark.offset)
    }
    /// `None` for a message of a plain queue.
    pub(crate) fn of(message: &Incoming) -> Option<Self> {
        let offset = message.headers.get(OFFSET)?.as_i64()?;
        let content = [
            message.message_id.as_deref().unwrap_or_default(),
            &String::from_utf8_lossy(&message.body),
        ];
        Some(Self {
            offset,
            digest: DeliveryId::hash(&content).to_string(),
        })
    }
}

/// AMQP cannot ask for a queue's type, but only a stream takes a consumer that names an offset.
pub async fn is_stream(broker: &Broker, queue: &Name) -> Result<bool, Failure> {
    let channel = broker.declared_channel().await?;
    let Err(error) = consume_one(&channel, queue, fields::text("next")).await else {
        channel
            .close(200, "OK".into())
            .await
            .map_err(|error| broker.unavailable(error))?;
        return Ok(true);
    };
    match error.kind() {
        ErrorKind::ProtocolError(refusal)
            if *refusal.kind() == AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) =>
        {
            Ok(false)
        }
        _ => Err(broker.unavailable(error)),
    }
}

/// The arguments of a consumer that goes on after the bookmark, or starts at the first message if there is none.
pub async fn resume_after(
    broker: &Broker,
    queue: &Name,
    bookmark: Option<Bookmark>,
) -> Result<FieldTable, Failure> {
    let Some(bookmark) = bookmark else {
        return Ok(starting_at(fields::text("first")));
    };
    let mut found = first_from(broker, queue, AMQPValue::LongLongInt(bookmark.offset)).await?;
    if found.is_none() {
        // Silence may be slowness. Only the stream's last messages prove that it ends before the bookmark.
        let near_end = first_from(broker, queue, fields::text("last")).await?;
        if near_end.is_none() {
            return Err(broker.unavailable("the stream shows no message, so it is empty or slow"));
        }
        found = first_from(broker, queue, AMQPValue::LongLongInt(bookmark.offset)).await?;
    }
    let start = match found {
        Some(found) if found == bookmark => AMQPValue::LongLongInt(bookmark.offset + 1),
        Some(found) if found.offset > bookmark.offset => {
            let missed = found.offset - bookmark.offset - 1;
            if missed > 0 {
                tracing::error!(
                    queue = queue.as_str(),
                    missed,
                    "the stream's retention removed messages that were not read"
                );
            }
            AMQPValue::LongLongInt(found.offset)
        }
        _ => {
            tracing::error!(
                queue = queue.as_str(),
                "the stream was made anew, so it is read from its start"
            );
            fields::text("first")
        }
    };
    Ok(starting_at(start))
}

async fn first_from(
    broker: &Broker,
    queue: &Name,
    start: AMQPValue,
) -> Result<Option<Bookmark>, Failure> {
    let lost = |error| broker.unavailable(error);
    let channel = broker.channel().await?;
    let mut messages = consume_one(&channel, queue, start).await.map_err(lost)?;
    let first = tokio::time::timeout(PEEK_TIMEOUT, messages.next())
        .await
        .ok()
        .flatten();
    // If the broker has gone silent, this fails, and the stream is not taken for a new one.
    channel.close(200, "OK".into()).await.map_err(lost)?;
    Ok(first
        .transpose()
        .map_err(lost)?
        .and_then(|message| Bookmark::of(&message.into())))
}

async fn consume_one(
    channel: &Channel,
    queue: &Name,
    start: AMQPValue,
) -> lapin::Result<lapin::Consumer> {
    channel.basic_qos(1, <_>::default()).await?;
    channel
        .basic_consume(queue.short(), "".into(), <_>::default(), starting_at(start))
        .await
}

fn starting_at(start: AMQPValue) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert(OFFSET.into(), start);
    arguments
}
