//! A worker's own index of all parked deliveries. It is made when somebody asks, and then reads only what is new.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_engine::Engine;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use super::index::ParkedIndex;
use crate::kafka::Kafka;

/// Compaction removes tombstones in the end, so an index that has rested for long could keep deliveries that have ended.
const LONGEST_REST: Duration = Duration::from_secs(600);

pub struct ParkedMirror {
    kafka: Arc<Kafka>,
    engine: Arc<Engine>,
    kept: Arc<Mutex<Option<Kept>>>,
}

pub struct Kept {
    index: ParkedIndex,
    used: Instant,
}

impl ParkedMirror {
    pub fn new(kafka: Arc<Kafka>, engine: Arc<Engine>) -> Self {
        Self {
            kafka,
            engine,
            kept: Arc::default(),
        }
    }

    /// What is parked at this moment. It stays so, and other callers wait, for as long as it is held.
    ///
    /// If this is cancelled, the next call goes on where it stopped.
    pub async fn hold(&self) -> Result<OwnedMappedMutexGuard<Option<Kept>, ParkedIndex>> {
        let mut place = self.kept.clone().lock_owned().await;
        let index = match place.take() {
            Some(kept) if kept.used.elapsed() < LONGEST_REST => kept.index,
            _ => ParkedIndex::new(&self.kafka, None)?,
        };
        let kept = place.insert(Kept {
            index,
            used: Instant::now(),
        });
        if let Err(error) = kept.index.catch_up(&self.kafka, self.engine.sinks()).await {
            // It may have missed a row.
            *place = None;
            return Err(error);
        }
        Ok(OwnedMutexGuard::map(place, |place| {
            &mut place.as_mut().expect("it has been made").index
        }))
    }

    /// Answers from what is parked at this moment, on a thread that may block.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&ParkedIndex) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let index = self.hold().await?;
        tokio::task::spawn_blocking(move || question(&index)).await?
    }
}
