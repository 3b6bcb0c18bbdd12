//! A worker's own index of the dead letters, which it keeps up to date so that the API answers at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use eventfan_engine::{Journal, Marker, Partition, scratch};
use futures::future::try_join_all;
use tokio::sync::Mutex;

use super::index::{DeadIndex, Depth};
use crate::kafka::{Edge, Kafka};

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

    /// Like [`ask`](Self::ask), but spares Kafka a question: it goes by what has been read so far.
    pub async fn recall<T: Send + 'static>(
        &self,
        question: impl FnOnce(&DeadIndex) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.index.clone().lock_owned().await;
        let answer = move || question(place.as_ref().context(scratch::FAULT)?);
        tokio::task::spawn_blocking(answer).await?
    }

    /// Runs for ever. It also clears the shared copies whose letters are all gone, and the markers that are spent.
    pub async fn follow(self: Arc<Self>, journal: Arc<Journal>) {
        loop {
            if let Err(error) = self.sweep(&journal).await {
                tracing::debug!("cannot keep up with the dead letters: {error:#}");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// A tombstone that fails is sent again next time.
    async fn sweep(&self, journal: &Journal) -> Result<()> {
        let clear = |keys: &[String]| {
            try_join_all(Vec::from_iter(
                keys.iter().map(|key| journal.send_to_dead_topic(key, None)),
            ))
        };
        clear(&self.ask(DeadIndex::stray_pieces).await?).await?;
        for partition in self.recall(DeadIndex::marked_partitions).await? {
            let start = self.start_of(&partition).await?;
            let spent = move |index: &DeadIndex| index.marked_before(&partition, start);
            let ids = self.recall(spent).await?;
            // A letter that was written again lies hidden behind its marker, so it must go first.
            clear(&ids).await?;
            clear(&Vec::from_iter(ids.iter().map(|id| Marker::key(id)))).await?;
        }
        Ok(())
    }

    /// Nobody can read a record before this offset any more.
    async fn start_of(&self, partition: &Partition) -> Result<i64> {
        let inspector = self.kafka.inspector()?;
        let partitions = inspector.partitions_of(&partition.topic).await?;
        if !partitions.unwrap_or_default().contains(partition) {
            return Ok(i64::MAX);
        }
        let partitions = std::slice::from_ref(partition);
        Ok(inspector.offsets(partitions, Edge::Start).await?[partition])
    }
}
