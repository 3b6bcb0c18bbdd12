//! Writes to Kafka, through producers that the whole process shares.

use std::time::Duration;

use eventfan_core::{Event, HOPS_HEADER};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use parking_lot::Mutex;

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
    client: Mutex<Option<FutureProducer<Context>>>,
}

impl Producer {
    pub fn with(settings: Settings) -> Self {
        Self { settings, client: Mutex::default() }
    }
}

impl Kafka {
    /// Queues a record at once, which fixes its order. The future ends when Kafka has it, or within 30 s.
    ///
    /// A full queue is the error `QueueFull`.
    pub fn send(&self, record: Outgoing) -> impl Future<Output = KafkaResult<()>> + Send + use<> {
        self.send_through(&self.prompt, record)
    }

    /// Tries until Kafka has the record, for what must be written before an offset is committed.
    pub async fn send_surely(&self, record: Outgoing<'_>) {
        self.insist(&self.prompt, record).await;
    }

    pub async fn emit(&self, activity: &Event, hops: u32) -> KafkaResult<()> {
        self.as_activity(activity, hops, async |record| self.send(record).await).await
    }

    pub async fn emit_surely(&self, activity: &Event, hops: u32) {
        self.as_activity(activity, hops, async |record| self.send_surely(record).await).await;
    }

    /// Like [`emit_surely`](Self::emit_surely), but waits to fill a batch, so other activity may overtake it.
    pub async fn emit_patiently(&self, receipt: &Event, hops: u32) {
        self.as_activity(receipt, hops, async |record| self.insist(&self.patient, record).await).await;
    }

    fn send_through(&self, producer: &Producer, record: Outgoing) -> impl Future<Output = KafkaResult<()>> + use<> {
        let queued = self.client_of(producer).and_then(|client| {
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
        });
        async move {
            let closed = |_| KafkaError::MessageProduction(RDKafkaErrorCode::BrokerDestroy);
            queued?.await.map_err(closed)?.map(drop).map_err(|(error, _)| error)
        }
    }

    async fn insist(&self, producer: &Producer, record: Outgoing<'_>) {
        while let Err(error) = self.send_through(producer, record).await {
            if let Some(suppressed) = FAILURES.allow() {
                tracing::error!(
                    suppressed,
                    "cannot write to the topic {}, and will keep trying: {error}",
                    record.topic
                );
            }
            Box::pin(tokio::time::sleep(Duration::from_secs(1))).await;
        }
    }

    /// Keyed by case, so that a case's activity stays in order. It has the hops of its cause, so that a loop ends.
    async fn as_activity<T>(&self, activity: &Event, hops: u32, send: impl AsyncFnOnce(Outgoing) -> T) -> T {
        let (case, count) = (activity.attribute("case"), (hops > 0).then(|| hops.to_string()));
        let headers = [Outgoing::STRUCTURED, (HOPS_HEADER, count.as_deref().map(str::as_bytes))];
        let (key, value) = (case.as_deref().map(str::as_bytes), Some(activity.json().as_bytes()));
        send(Outgoing { topic: &self.activity_topic, key, headers: &headers[..1 + usize::from(hops > 0)], value }).await
    }

    fn client_of(&self, producer: &Producer) -> KafkaResult<FutureProducer<Context>> {
        let mut client = producer.client.lock();
        let config = || self.client_config(&[PRODUCER, producer.settings], FIXED_FOR_PRODUCERS);
        Ok(match &*client {
            Some(client) => client.clone(),
            None => client.insert(config().create_with_context(self.context())?).clone(),
        })
    }
}
