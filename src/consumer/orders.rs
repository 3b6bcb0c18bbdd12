//! Follows the topic of parked deliveries for operators' orders, which any command can write.

use std::sync::Arc;
use std::time::Duration;

use eventfan_engine::{Name, RowKey};

use super::lots::KeyedOrder;
use crate::kafka::{Kafka, Tail};

const INTERVAL: Duration = Duration::from_secs(1);

/// Waits a moment, and gives the orders that have come since the last look. After an error, the next look goes on.
pub async fn next_orders(kafka: Arc<Kafka>, mut tail: Tail) -> (Tail, Vec<KeyedOrder>) {
    tokio::time::sleep(INTERVAL).await;
    let mut orders = Vec::new();
    let read = tail.catch_up(&kafka, |record, _| {
        let key = record
            .key
            .and_then(RowKey::parse)
            .filter(|key| matches!(key.name, Name::Order(_)));
        if let Some((key, value)) = key.zip(record.value) {
            orders.push((key.to_string(), serde_json::from_slice(value)?));
        }
        Ok(())
    });
    if let Err(error) = read.await {
        tracing::debug!("cannot look for orders about parked deliveries: {error:#}");
    }
    (tail, orders)
}
