//! Keeps requests and their outcomes in the store for a while, where any worker can find them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::store::{Document, Store};
use eventfan_core::{DeliveryId, Failure, Position, Throttle};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, watch};

use super::request::{Ending, Request};

const COLLECTION: &str = "requests";
const VERSION: u32 = 1;
const WRITES_AT_ONCE: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);
/// The most that waits in memory for the store, in KiB.
const BACKLOG: usize = 32 << 10;
const SWEEP: Duration = Duration::from_secs(60);

static FAILURES: Throttle = Throttle::new();

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    value: T,
}

type News = (DeliveryId, Ending);

pub struct Requests {
    /// How many events all requests have brought.
    pub events: AtomicU64,
    /// How long a request is kept.
    pub retention: Duration,
    store: Arc<dyn Store>,
    listeners: Mutex<HashMap<u128, Vec<mpsc::UnboundedSender<News>>>>,
    writer: Arc<Writer>,
}

struct Writer {
    turns: Semaphore,
    backlog: Semaphore,
    is_failing: watch::Sender<bool>,
}

impl Requests {
    pub fn new(store: Arc<dyn Store>, retention: Duration) -> Self {
        let writer = Writer {
            turns: Semaphore::new(WRITES_AT_ONCE),
            backlog: Semaphore::new(BACKLOG),
            is_failing: watch::Sender::new(false),
        };
        Self {
            events: AtomicU64::default(),
            retention,
            store,
            listeners: Mutex::default(),
            writer: Arc::new(writer),
        }
    }
    pub async fn keep(&self, id: u128, request: &Request) {
        self.write(format!("{id:032x}"), request.expires, request)
            .await;
    }

    /// Tells callers who wait on this worker, and then the store.
    pub async fn note(
        &self,
        request: u128,
        delivery: DeliveryId,
        position: &Position,
        ending: Ending,
    ) {
        for listener in self.listeners.lock().get(&request).into_iter().flatten() {
            let _ = listener.send((delivery, ending.clone()));
        }
        let accepted = position.timestamp.unwrap_or_else(Utc::now);
        let expires = accepted + self.retention;
        self.write(format!("{request:032x}-{delivery}"), expires, &ending)
            .await;
    }

    pub async fn request(&self, id: u128) -> Result<Option<Request>, Failure> {
        read(&self.store, &format!("{id:032x}")).await
    }

    pub async fn ending(
        &self,
        request: u128,
        delivery: DeliveryId,
    ) -> Result<Option<Ending>, Failure> {
        read(&self.store, &format!("{request:032x}-{delivery}")).await
    }

    pub fn listen(&self, request: u128) -> Listener<'_> {
        let (sender, news) = mpsc::unbounded_channel();
        self.listeners
            .lock()
            .entry(request)
            .or_default()
            .push(sender);
        Listener {
            requests: self,
            request,
            news,
        }
    }

    /// Runs for ever.
    pub async fn forget_expired(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            if let Err(failure) = self.store.remove_due(COLLECTION, Utc::now()).await {
                tracing::debug!("cannot remove expired requests yet: {failure}");
            }
        }
    }

    /// Waits for the write while the store works. When it does not, the write goes on in the background, so that
    /// neither callers nor sinks are held up.
    async fn write(&self, id: String, expires: DateTime<Utc>, value: &impl Serialize) {
        let body = serde_json::to_string(&Stored {
            version: VERSION,
            value,
        })
        .expect("requests are always JSON");
        let owner = "http".into();
        let state = "kept".into();
        let document = Document {
            id,
            owner,
            state,
            created: Utc::now(),
            due: Some(expires),
            body,
        };
        let writer = self.writer.clone();
        let store = self.store.clone();
        let writing = tokio::spawn(async move { writer.write(&store, &document, expires).await });
        let mut is_failing = self.writer.is_failing.subscribe();
        tokio::select! {
            _ = writing => {}
            _ = is_failing.wait_for(|is_failing| *is_failing) => {}
        }
    }
}

impl Writer {
    async fn write(&self, store: &Arc<dyn Store>, document: &Document, expires: DateTime<Utc>) {
        let room = self
            .backlog
            .try_acquire_many((document.body.len() >> 10) as u32 + 1);
        while Utc::now() < expires && (room.is_ok() || !*self.is_failing.borrow()) {
            let _turn = self.turns.acquire().await;
            let written = tokio::time::timeout(WRITE_TIMEOUT, overwrite(store, document)).await;
            let failure = written
                .unwrap_or_else(|_| Err(Failure::unavailable("the store does not answer")))
                .err();
            self.is_failing.send_if_modified(|was| {
                std::mem::replace(was, failure.is_some()) != failure.is_some()
            });
            let Some(failure) = failure else { return };
            if let Some(suppressed) = FAILURES.allow() {
                tracing::warn!(suppressed, "cannot keep the status of a request: {failure}");
            }
            if failure.kind == eventfan_core::FailureKind::Reject {
                self.is_failing.send_replace(false);
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// A replay's outcome takes the place of the first one.
async fn overwrite(store: &Arc<dyn Store>, document: &Document) -> Result<(), Failure> {
    let mut expected = None;
    while store.put(COLLECTION, document, expected).await?.is_none() {
        expected = store
            .get(COLLECTION, &document.id)
            .await?
            .map(|(_, revision)| revision);
    }
    Ok(())
}

async fn read<T: DeserializeOwned>(store: &Arc<dyn Store>, id: &str) -> Result<Option<T>, Failure> {
    let found = store
        .get(COLLECTION, id)
        .await?
        .filter(|(document, _)| document.due > Some(Utc::now()));
    match found.map(|(document, _)| serde_json::from_str(&document.body)) {
        None => Ok(None),
        Some(Ok(Stored {
            version: VERSION,
            value,
        })) => Ok(Some(value)),
        Some(_) => Err(Failure::unavailable(
            "the request was stored by a later eventfan",
        )),
    }
}

/// Hears how a request's deliveries end on this worker.
pub struct Listener<'a> {
    requests: &'a Requests,
    request: u128,
    news: mpsc::UnboundedReceiver<News>,
}

impl Listener<'_> {
    pub async fn next(&mut self) -> Option<News> {
        self.news.recv().await
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.news.close();
        let mut listeners = self.requests.listeners.lock();
        if let Some(mut senders) = listeners.remove(&self.request) {
            senders.retain(|sender| !sender.is_closed());
            if !senders.is_empty() {
                listeners.insert(self.request, senders);
            }
        }
    }
}
