//! Writes to Kafka, through producers that the whole process shares.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use eventfan_core::{Event, HOPS_HEADER};
use futures::FutureExt;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::{Context, FIXED_FOR_PRODUCERS, Kafka, PRODUCER, Settings};
use crate::throttle::Throttle;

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

/// A producer that is made on first use.
pub(super) struct Producer {
    settings: Settings,
    client: Mutex<Option<Arc<FutureProducer<Context>>>>,
}

impl Producer {
    pub fn with(settings: Settings) -> Self {
        Self { settings, client: Mutex::default() }
    }
}

/// A record whose order is fixed. This ends when Kafka has it, or within 30 s.
pub struct Queued(KafkaResult<DeliveryFuture>);

impl Future for Queued {
    type Output = KafkaResult<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context) -> Poll<Self::Output> {
        let closed = |_| KafkaError::MessageProduction(RDKafkaErrorCode::BrokerDestroy);
        let delivery = self.0.as_mut().map_err(|error| error.clone())?;
        delivery.poll_unpin(context).map(|report| report.map_err(closed)?.map(drop).map_err(|(error, _)| error))
    }
}

impl Kafka {
    /// Queues a record at once. A full queue is the error `QueueFull`.
    pub fn send(&self, record: Outgoing) -> Queued {
        self.send_through(&self.prompt, record)
    }

    /// Tries until Kafka has the record, for what must be written before an offset is committed.
    pub async fn send_surely(&self, record: Outgoing<'_>) {
        insist(record.topic, || self.send(record)).await;
    }

    /// Keyed by case, so that a case's activity stays in order.
    pub fn emit(&self, activity: &Event, hops: u32) -> Queued {
        self.emit_through(&self.prompt, activity.attribute("case").as_deref(), activity, hops)
    }

    pub async fn emit_surely(&self, activity: &Event, hops: u32) {
        insist(&self.activity_topic, || self.emit(activity, hops)).await;
    }

    /// For a receipt of no case. It waits to fill a batch, so other activity may overtake it.
    pub fn emit_patiently(&self, receipt: &Event, hops: u32) -> Queued {
        self.emit_through(&self.patient, None, receipt, hops)
    }

    /// Activity has the hops of its cause, so that a loop ends.
    fn emit_through(&self, producer: &Producer, key: Option<&str>, activity: &Event, hops: u32) -> Queued {
        let count = (hops > 0).then(|| hops.to_string());
        let headers = [Outgoing::STRUCTURED, (HOPS_HEADER, count.as_deref().map(str::as_bytes))];
        let (key, headers) = (key.map(str::as_bytes), &headers[..1 + usize::from(hops > 0)]);
        let value = Some(activity.json().as_bytes());
        self.send_through(producer, Outgoing { topic: &self.activity_topic, key, headers, value })
    }

    fn send_through(&self, producer: &Producer, record: Outgoing) -> Queued {
        Queued(self.client_of(producer).and_then(|client| {
            let header =
                |headers: OwnedHeaders, &(key, value): &(&str, Option<&[u8]>)| headers.insert(Header { key, value });
            let headers = (!record.headers.is_empty())
                .then(|| record.headers.iter().fold(OwnedHeaders::new_with_capacity(record.headers.len()), header));
            let record =
                FutureRecord { key: record.key, payload: record.value, headers, ..FutureRecord::to(record.topic) };
            let queued = client.send_result(record).map_err(|(error, _)| error);
            if let Err(KafkaError::MessageProduction(RDKafkaErrorCode::Fatal)) = queued {
                // An idempotent producer that has lost its place refuses everything, so the next send makes a new one.
                producer.client.lock().take();
            }
            queued
        }))
    }

    fn client_of(&self, producer: &Producer) -> KafkaResult<Arc<FutureProducer<Context>>> {
        let mut client = producer.client.lock();
        let config = || self.client_config(&[PRODUCER, producer.settings], FIXED_FOR_PRODUCERS);
        Ok(match &*client {
            Some(client) => client.clone(),
            None => client.insert(Arc::new(config().create_with_context(self.context())?)).clone(),
        })
    }
}

async fn insist(topic: &str, send: impl Fn() -> Queued) {
    while let Err(error) = send().await {
        if let Some(suppressed) = FAILURES.allow() {
            tracing::error!(suppressed, "cannot write to the topic {topic}, and will keep trying: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
