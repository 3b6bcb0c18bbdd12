//! Writes to Kafka, through a producer that the whole process shares.

use std::sync::Arc;

use eventfan_engine::{Outgoing, Producer, SendError, Sending};
use futures::TryFutureExt;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::clients::{Clients, Settings};
use super::context::Context;

pub struct KafkaProducer {
    clients: Arc<Clients>,
    overrides: Settings,
    /// Made on first use, and again after a fatal error.
    producer: Mutex<Option<Arc<FutureProducer<Context>>>>,
}

impl KafkaProducer {
    pub fn new(clients: Arc<Clients>, overrides: Settings) -> Self {
        Self {
            clients,
            overrides,
            producer: Mutex::default(),
        }
    }

    /// Gives the record's offset, within 30 s. Without a partition, the key decides.
    pub fn send_to(
        &self,
        partition: Option<i32>,
        record: Outgoing,
    ) -> impl Future<Output = Result<i64, SendError>> + use<> {
        let queued = self.queue(partition, record);
        async move {
            match queued.map_err(send_error)?.await {
                Ok(Ok(delivery)) => Ok(delivery.offset),
                Ok(Err((error, _))) => Err(send_error(error)),
                Err(_) => Err(SendError::Failed("the producer was closed".into())),
            }
        }
    }

    fn queue(&self, partition: Option<i32>, record: Outgoing) -> KafkaResult<DeliveryFuture> {
        let mut native = FutureRecord {
            partition,
            key: record.key,
            payload: record.value,
            ..FutureRecord::to(record.topic)
        };
        if !record.headers.is_empty() {
            let mut headers = OwnedHeaders::new_with_capacity(record.headers.len());
            for &(key, value) in record.headers {
                headers = headers.insert(Header { key, value });
            }
            native.headers = Some(headers);
        }
        let queued = self
            .producer()?
            .send_result(native)
            .map_err(|(error, _)| error);
        if let Err(KafkaError::MessageProduction(RDKafkaErrorCode::Fatal)) = queued {
            // An idempotent producer that has lost its place refuses everything, so the next send makes a new one.
            self.producer.lock().take();
        }
        queued
    }

    fn producer(&self) -> KafkaResult<Arc<FutureProducer<Context>>> {
        let mut producer = self.producer.lock();
        if let Some(producer) = &*producer {
            return Ok(producer.clone());
        }
        Ok(producer
            .insert(Arc::new(self.clients.producer(self.overrides)?))
            .clone())
    }
}

impl Producer for KafkaProducer {
    /// It ends within 30 s. A full queue is a failure.
    fn send(&self, record: Outgoing) -> Sending {
        Box::pin(self.send_to(None, record).map_ok(drop))
    }
}

fn send_error(error: KafkaError) -> SendError {
    match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge) => {
            SendError::TooLarge
        }
        _ => SendError::Failed(error.to_string()),
    }
}
