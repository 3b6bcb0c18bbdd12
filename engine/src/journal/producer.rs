//! All that the engine needs of Kafka in order to write.

use futures::future::BoxFuture;

/// A record to write.
#[derive(Debug, Clone, Copy, Default)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
    pub value: Option<&'a [u8]>,
}

impl Outgoing<'_> {
    /// The header that labels a structured CloudEvent.
    pub const STRUCTURED: (&'static str, Option<&'static [u8]>) =
        ("content-type", Some(b"application/cloudevents+json"));
}

/// Why Kafka does not have a record, or may not have it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SendError {
    /// No retry would change this.
    #[error("the event is larger than the Kafka topic allows")]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

/// Ends when Kafka has the record, or after a bounded time.
pub type Sending = BoxFuture<'static, Result<(), SendError>>;

pub trait Producer: Send + Sync {
    /// Queues a record at once, which fixes its order. The caller commits nothing that depends on it until it is sent.
    fn send(&self, record: Outgoing) -> Sending;
}
