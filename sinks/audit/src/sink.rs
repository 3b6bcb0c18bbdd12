//! Turns deliveries into entries of the history, and removes those that have grown old.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{DateTime, Datelike, Utc};
use eventfan_core::mask::Masks;
use eventfan_core::store::{EARLIEST_REAL_TIME, Entry, Fields, Store};
use eventfan_core::{
    ConfigError, Delivery, Done, Event, Failure, Period, Setup, Sink, Traits, Verdict,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, With};
use crate::reader::Reader;

/// `7m` is seven minutes, and whoever meant months would lose the history.
const SHORTEST_RETENTION: Duration = Duration::from_secs(86_400);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);
const SWEEP_AGAIN: Duration = Duration::from_secs(60);
/// How long a stopping worker waits for its last writes to become searchable.
const LAST_REFRESH: Duration = Duration::from_secs(3);

/// The audit sink.
pub struct Audit {
    pub(crate) store: Arc<dyn Store>,
    masks: Arc<Masks>,
    fields: Fields,
    retain: Option<Period>,
    has_swept: AtomicBool,
}

impl Sink for Audit {
    type Config = Config;
    type With = With;

    const CONCURRENCY: usize = 3;

    fn build(
        Config {
            mask,
            fields,
            retain,
        }: Config,
        setup: &Setup,
    ) -> Result<Self, ConfigError> {
        if retain.is_some_and(|retain| retain.0 < SHORTEST_RETENTION) {
            return Err(ConfigError::new(
                "keep history for a day or more; months are written like 6months",
            )
            .at("retain"));
        }
        let masks = Arc::new(Masks::new(&mask).map_err(|error| error.at("mask"))?);
        Ok(Self {
            store: setup.worker.store().clone(),
            masks,
            fields,
            retain,
            has_swept: retain.is_none().into(),
        })
    }

    fn traits(&self) -> Traits {
        Traits {
            batch: 500,
            uses_store: true,
            linger: Duration::from_millis(50),
            ordered: false,
            // A receipt would be stored in turn, and tell no more than the entry does.
            writes_receipts: false,
            gives_replies: false,
            takes_activity: true,
            starts_at_earliest: true,
            reads_every_value: true,
            knows_repeats: true,
            times_its_requests: false,
        }
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        self.deliver_batch(&[(with, delivery)]).await.remove(0)
    }

    async fn deliver_batch(&self, batch: &[(&With, &Delivery)]) -> Vec<Verdict> {
        self.keep(batch.iter().map(|(_, delivery)| *delivery)).await
    }

    async fn preview(&self, _: &With, delivery: &Delivery) -> Result<Value, Failure> {
        Ok(json!({ "event": self.entry(delivery).event.to_value() }))
    }

    async fn check(&self) -> Result<String, Failure> {
        self.store.check().await
    }

    async fn run(&self, stop: CancellationToken) {
        stop.run_until_cancelled(self.sweep()).await;
        stop.cancelled().await;
        // Best effort: the store gets there by itself a few seconds later.
        let _ = tokio::time::timeout(LAST_REFRESH, self.store.refresh()).await;
    }

    async fn is_idle(&self) -> bool {
        self.has_swept.load(Ordering::Relaxed)
    }
}

impl Audit {
    /// Reads the history, and finds hashed values by their plain text.
    pub fn reader(&self) -> Reader {
        Reader {
            store: self.store.clone(),
            masks: self.masks.clone(),
        }
    }

    /// What it keeps out of the history.
    pub fn masks(&self) -> &Masks {
        &self.masks
    }

    /// Whether it has `mask` or `retain`.
    pub fn masks_or_removes(&self) -> bool {
        !self.masks.is_empty() || self.retain.is_some()
    }

    /// Stores the events that are not too old to keep, and gives a verdict on each.
    pub async fn keep(&self, deliveries: impl IntoIterator<Item = &Delivery>) -> Vec<Verdict> {
        let mut entries: Vec<_> = deliveries
            .into_iter()
            .map(|delivery| self.entry(delivery))
            .collect();
        let cutoff = self.cutoff();
        let expired: Vec<_> = entries
            .iter()
            .map(|entry| is_expired(entry.time, cutoff))
            .collect();
        entries.retain(|entry| !is_expired(entry.time, cutoff));
        if entries.len() < expired.len() {
            tracing::warn!(
                count = expired.len() - entries.len(),
                "events older than `retain` are not kept"
            );
        }
        let mut outcomes = self.store.append(&entries, &self.fields).await.into_iter();
        let mut next = || {
            outcomes
                .next()
                .expect("the store gives an outcome for each entry")
        };
        expired
            .into_iter()
            .map(|expired| if expired { Ok(()) } else { next() }.map(|()| Done::default()))
            .collect()
    }

    pub(crate) fn entry(&self, delivery: &Delivery) -> Entry {
        let (event, case) = self.masks.apply(
            delivery.event(),
            delivery.scope.case.clone(),
            delivery.is_activity,
        );
        let own_time = event.time();
        let recorded = || {
            delivery
                .position
                .as_ref()?
                .timestamp
                .filter(|time| (0..=9999).contains(&time.year()))
        };
        Entry {
            key: key(&event, own_time, delivery.is_activity),
            time: own_time.or_else(recorded).unwrap_or_else(Utc::now),
            is_dated: own_time.is_some(),
            is_activity: delivery.is_activity,
            position: delivery.position.clone(),
            event,
            case,
        }
    }

    /// What is older is not kept.
    pub(crate) fn cutoff(&self) -> Option<DateTime<Utc>> {
        self.retain.map(|retain| Utc::now() - retain.0)
    }

    async fn sweep(&self) {
        while let Some(cutoff) = self.cutoff() {
            let outcome = self.store.remove_before(cutoff).await;
            match &outcome {
                Ok(()) => tracing::info!(before = %cutoff, "removed old history"),
                Err(failure) => tracing::warn!(cause = %failure, "could not remove old history"),
            }
            self.has_swept.store(true, Ordering::Relaxed);
            tokio::time::sleep(if outcome.is_ok() {
                SWEEP_EVERY
            } else {
                SWEEP_AGAIN
            })
            .await;
        }
    }
}

pub(crate) fn is_expired(time: DateTime<Utc>, cutoff: Option<DateTime<Utc>>) -> bool {
    cutoff.is_some_and(|cutoff| (EARLIEST_REAL_TIME..cutoff).contains(&time))
}

/// A hash of the masked text, so it gives away nothing that the history does not hold.
///
/// Activity goes by source and id alone, because a repeat after a crash differs in its time.
fn key(event: &Event, time: Option<DateTime<Utc>>, is_activity: bool) -> [u8; 20] {
    let mut key = [0; 20];
    let digest = match is_activity {
        // No event's text begins with a zero.
        true => Sha256::digest(["\0", event.source(), "\0", event.id()].concat()),
        false => Sha256::digest(event.json()),
    };
    key[4..].copy_from_slice(&digest[..16]);
    // Keys that are near in time lie together, which both stores write faster.
    if let Some(time) = time.filter(|_| !is_activity) {
        key[..4].copy_from_slice(&(time.timestamp() as u32).to_be_bytes());
    }
    key
}
