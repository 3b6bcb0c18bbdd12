//! A worker's own index of the dead letters, which it keeps up to date so that the API answers at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use eventfan_engine::Journal;
use tokio::sync::Mutex;

use super::index::{DeadIndex, Depth};
use crate::kafka::Kafka;

const INTERVAL: Duration = Duration::from_secs(5);

pub struct DeadMirror {
    kafka: Arc<Kafka>,
    /// Made on first use, and again after an error that may have damaged it.
    index: Arc<Mutex<Option<DeadIndex>>>,
}

impl DeadMirror {
    pub fn new(kafka: Arc<Kafka>) -> Self {
        Self {
            kafka,
            index: Arc::default(),
        }
    }

    /// Answers from the letters that stand at this moment.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&DeadIndex) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut place = self.index.clone().lock_owned().await;
        let index = match &mut *place {
            Some(index) => index,
            missing => missing.insert(DeadIndex::new(&self.kafka, Depth::Records)?),
        };
        if let Err(error) = index.catch_up(&self.kafka).await {
            place.take_if(|_| error.is::<rusqlite::Error>());
            return Err(error);
        }
        tokio::task::spawn_blocking(move || question(place.as_ref().expect("it has been made")))
            .await?
    }

    /// Runs for ever. It also clears the shared copies whose letters are all gone.
    pub async fn follow(self: Arc<Self>, journal: Arc<Journal>) {
        loop {
            match self.ask(DeadIndex::stray_pieces).await {
                // A tombstone that fails is sent again next time.
                Ok(keys) => keys
                    .iter()
                    .for_each(|key| drop(journal.send_to_dead_topic(key, None))),
                Err(error) => tracing::debug!("cannot read the dead letters: {error:#}"),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
