//! Writes to Kafka, through one producer that the whole process shares.

use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{Event, HOPS_HEADER, Throttle, activity};
use futures::FutureExt;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::context::Context;
use super::{FIXED_FOR_PRODUCERS, Kafka, PRODUCER};

static FAILURES: Throttle = Throttle::new();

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

impl Kafka {
    /// Queues a record at once, which fixes its order. The future ends when Kafka has it, or within 30 s.
    ///
    /// A full queue is the error `QueueFull`.
    pub fn send(&self, record: Outgoing) -> impl Future<Output = KafkaResult<()>> + Send + use<> {
        let queued = self.producer().and_then(|producer| {
            let header =
                |headers: OwnedHeaders, &(key, value): &(&str, Option<&[u8]>)| headers.insert(Header { key, value });
            let headers = (!record.headers.is_empty())
                .then(|| record.headers.iter().fold(OwnedHeaders::new_with_capacity(record.headers.len()), header));
            let record =
                FutureRecord { key: record.key, payload: record.value, headers, ..FutureRecord::to(record.topic) };
            let queued = producer.send_result(record).map_err(|(error, _)| error);
            if let Err(KafkaError::MessageProduction(RDKafkaErrorCode::Fatal)) = queued {
                // An idempotent producer that has lost its place refuses everything, so the next send makes a new one.
                self.producer.lock().take();
            }
            queued
        });
        async move {
            let closed = |_| KafkaError::MessageProduction(RDKafkaErrorCode::BrokerDestroy);
            queued?.await.map_err(closed)?.map(drop).map_err(|(error, _)| error)
        }
    }

    /// Tries until Kafka has the record, for what must be written before an offset is committed.
    pub async fn send_surely(&self, record: Outgoing<'_>) {
        insist(record.topic, || self.send(record)).await;
    }

    /// Like [`send_surely`](Self::send_surely), but gives up if the record is too large. Says whether Kafka has it.
    pub async fn send_if_it_fits(&self, record: Outgoing<'_>) -> bool {
        insist(record.topic, || self.send(record).map(fitted)).await
    }

    /// Keyed by case, so that a case's activity stays in order. It has the hops of its cause, so that a loop ends.
    pub fn emit(&self, activity: &Event, hops: u32) -> impl Future<Output = KafkaResult<()>> + Send + use<> {
        // A receipt with no case is spared being read.
        let case = activity.json().contains(r#""case""#).then(|| activity.attribute("case")).flatten();
        let count = (hops > 0).then(|| hops.to_string());
        let headers = [Outgoing::STRUCTURED, (HOPS_HEADER, count.as_deref().map(str::as_bytes))];
        let (key, value) = (case.as_deref().map(str::as_bytes), Some(activity.json().as_bytes()));
        self.send(Outgoing { topic: &self.activity_topic, key, headers: &headers[..1 + usize::from(hops > 0)], value })
    }

    pub async fn emit_surely(&self, activity: &Event, hops: u32) {
        let topic = &self.activity_topic;
        if !insist(topic, || self.emit(activity, hops).map(fitted)).await {
            let shortened = activity::shortened(activity);
            insist(topic, || self.emit(&shortened, hops)).await;
        }
    }

    fn producer(&self) -> KafkaResult<Arc<FutureProducer<Context>>> {
        let mut producer = self.producer.lock();
        let create = || self.client_config(&[PRODUCER], FIXED_FOR_PRODUCERS).create_with_context(self.context());
        Ok(match &*producer {
            Some(producer) => producer.clone(),
            None => producer.insert(Arc::new(create()?)).clone(),
        })
    }
}

pub fn is_too_large(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge))
}

/// Whether a record was small enough, which no retry would change.
fn fitted(sent: KafkaResult<()>) -> KafkaResult<bool> {
    match sent {
        Err(error) if is_too_large(&error) => Ok(false),
        other => other.map(|()| true),
    }
}

async fn insist<T, F: Future<Output = KafkaResult<T>>>(topic: &str, send: impl Fn() -> F) -> T {
    loop {
        let error = match send().await {
            Ok(outcome) => return outcome,
            Err(error) => error,
        };
        if let Some(suppressed) = FAILURES.allow() {
            tracing::error!(suppressed, "cannot write to the topic {topic}, and will keep trying: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
