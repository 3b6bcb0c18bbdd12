//! Named calls whose replies templates and conditions use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use eventfan_core::{
    AnyWith, Basis, ConfigError, Delivery, DeliveryId, Failure, Lookups, Scope, Vocabulary,
    is_too_deep, json_or_text,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::client::SinkClient;
use crate::config::LookupConfig;
use crate::sinks::Sinks;
use crate::waits;

/// The most replies, and bytes of their trees, that each lookup keeps.
const MAX_REPLIES: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;

pub struct LookupCache(HashMap<String, Lookup>);

struct Lookup {
    sink: Arc<SinkClient>,

    with: AnyWith,
    keep_for: Duration,
    replies: Mutex<Replies>,
}

/// By a hash of the request. Deliveries that need one reply at the same time wait on one cell.
#[derive(Default)]
struct Replies {
    cells: HashMap<DeliveryId, Arc<OnceCell<Fetched>>>,
    bytes: usize,
}

struct Fetched {
    at: Instant,
    reply: Result<Arc<Value>, Failure>,
}

impl LookupCache {
    pub fn compile(
        configs: &BTreeMap<String, LookupConfig>,
        sinks: &Sinks,
    ) -> Result<Option<Arc<dyn Lookups>>, ConfigError> {
        let mut lookups = HashMap::new();
        for (name, lookup) in configs {
            let here = |error: ConfigError| error.at(name).at("lookups");
            let sink = sinks
                .named(&lookup.call)
                .map_err(|error| here(ConfigError::new(error).at("call")))?
                .clone();
            // No lookup may use another, so that none can wait for itself.
            let without_lookups = Vocabulary {
                lookups: Vec::new(),
                ..Vocabulary::current()
            };
            let with = without_lookups
                .apply(|| sink.prepare(&lookup.with.clone().into()))
                .map_err(here)?;
            lookups.insert(
                name.clone(),
                Lookup {
                    sink,
                    with,
                    keep_for: lookup.cache.0,
                    replies: Mutex::default(),
                },
            );
        }
        Ok((!lookups.is_empty()).then(|| Arc::new(Self(lookups)) as _))
    }
}

#[async_trait]
impl Lookups for LookupCache {
    async fn fetch(&self, name: &str, scope: &Scope) -> Result<Arc<Value>, Failure> {
        let lookup = self
            .0
            .get(name)
            .ok_or_else(|| Failure::reject("the config has no such lookup"))?;
        // A lookup is about the request, and must not be sent the link in a question about it.
        let scope = scope.clone().sending(scope.about().clone());
        let id = DeliveryId::new(&scope.event, &lookup.sink.name, name);
        let delivery = Delivery {
            wants_reply: true,
            ..Delivery::new(id, scope)
        };
        let request = lookup.sink.preview(&lookup.with, &delivery).await?;
        let cell = lookup.cell(DeliveryId::hash(&[&request.to_string()]));
        let fetch = || async {
            Fetched {
                reply: lookup.call(&delivery).await,
                at: Instant::now(),
            }
        };
        let fetched = match cell.get() {
            Some(fetched) => fetched,
            None => waits::aside(cell.get_or_init(fetch)).await?,
        };
        // An outage of the sink that is asked is none of the sink that the delivery is for.
        fetched
            .reply
            .clone()
            .map_err(|failure| match failure.basis {
                Basis::Answer => failure,
                _ => failure.based_on(Basis::NotSent),
            })
    }
}

impl Lookup {
    fn cell(&self, request: DeliveryId) -> Arc<OnceCell<Fetched>> {
        let mut replies = self.replies.lock();
        if replies.cells.len() >= MAX_REPLIES || replies.bytes > MAX_BYTES {
            *replies = Replies::default();
        }
        let cell = replies.cells.entry(request).or_default();
        if cell
            .get()
            .is_some_and(|fetched| fetched.reply.is_err() || fetched.at.elapsed() >= self.keep_for)
        {
            *cell = Arc::default();
        }
        cell.clone()
    }

    /// A reply that is not JSON is text, and an empty one is null.
    async fn call(&self, delivery: &Delivery) -> Result<Arc<Value>, Failure> {
        let body = self
            .sink
            .call(&self.with, delivery)
            .await?
            .reply
            .unwrap_or_default()
            .body;
        let text = String::from_utf8_lossy(&body);
        if is_too_deep(&text) {
            return Err(Failure::reject("the reply nests too deeply"));
        }
        self.replies.lock().bytes += eventfan_json::tree_size(&text).max(body.len());
        Ok(Arc::new(if body.is_empty() {
            Value::Null
        } else {
            json_or_text(&body)
        }))
    }
}
