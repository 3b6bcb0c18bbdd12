//! Lets one worker at a time read a RabbitMQ stream, and keeps its place in the store.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use eventfan_amqp::Bookmark;
use eventfan_core::store::{Document, Store};
use eventfan_core::{DeliveryId, Failure};
use eventfan_engine::random_id;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const COLLECTION: &str = "streams";
const VERSION: u32 = 1;
/// How long after its holder's last sign of life a stream goes to another worker.
const LENGTH: Duration = Duration::from_secs(15);

/// A holder that cannot extend its lease stops reading well before another worker may begin.
const SAFE_LENGTH: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    bookmark: Option<Bookmark>,
}

pub struct Lease {
    store: Arc<dyn Store>,
    id: String,
    holder: String,
}

pub enum Ownership {
    /// With the place that the store has.
    Ours(Option<Bookmark>),
    Anothers,
}

impl Lease {
    pub fn new(store: Arc<dyn Store>, input: &str, stream: &str) -> Self {
        Self {
            store,
            id: DeliveryId::hash(&[input, stream]).to_string(),
            holder: format!("{:032x}", random_id()),
        }
    }

    /// Takes or extends the lease, and stores the place if one is given.
    pub async fn hold(&self, bookmark: Option<Bookmark>) -> Result<Ownership, Failure> {
        self.write(bookmark, LENGTH).await
    }

    /// Stores the place, and lets another worker go on from there at once.
    pub async fn release(&self, bookmark: Option<Bookmark>) -> Result<(), Failure> {
        // A write of our own that was cancelled can still land, and then the first try finds a conflict.
        for _ in 0..2 {
            if let Ownership::Ours(_) = self.write(bookmark.clone(), Duration::ZERO).await? {
                break;
            }
        }
        Ok(())
    }

    /// Extends the lease and stores the place, until the lease is lost or may soon run out.
    pub async fn keep(&self, place: impl Fn() -> Option<Bookmark>) {
        let mut safe_until = Instant::now() + SAFE_LENGTH;
        loop {
            let asked = Instant::now();
            match tokio::time::timeout_at(safe_until, self.hold(place())).await {
                Ok(Ok(Ownership::Ours(_))) => safe_until = asked + SAFE_LENGTH,
                Ok(Err(_)) if asked < safe_until => {}
                _ => return,
            }
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    async fn write(
        &self,
        mut bookmark: Option<Bookmark>,
        length: Duration,
    ) -> Result<Ownership, Failure> {
        let now = Utc::now();
        let (found, revision) = self.store.get(COLLECTION, &self.id).await?.unzip();
        if let Some(found) = found {
            if found.owner != self.holder && found.due > Some(now) {
                return Ok(Ownership::Anothers);
            }
            let Ok(Stored {
                version: VERSION,
                bookmark: stored,
            }) = serde_json::from_str(&found.body)
            else {
                return Err(Failure::unavailable(
                    "the stream's place was stored by a later eventfan",
                ));
            };
            bookmark = bookmark.or(stored);
        }
        let stored = Stored {
            version: VERSION,
            bookmark,
        };
        let document = Document {
            id: self.id.clone(),
            owner: self.holder.clone(),
            state: "read".into(),
            created: now,
            due: Some(now + length),
            body: serde_json::to_string(&stored).expect("a bookmark is always JSON"),
        };
        Ok(
            match self.store.put(COLLECTION, &document, revision).await? {
                Some(_) => Ownership::Ours(stored.bookmark),
                None => Ownership::Anothers,
            },
        )
    }
}
