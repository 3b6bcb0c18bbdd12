use std::path::Path;
use std::sync::Arc;

use eventfan_core::store::{Entry, Fields, Query, Store};
use eventfan_core::{Event, settings};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn engine_url() -> String {
    let offset: u16 =
        std::env::var("EVENTFAN_PORT_OFFSET").map_or(0, |offset| offset.parse().unwrap());
    format!("http://127.0.0.1:{}", 9200 + offset)
}

/// Asks the real search engine directly.
pub async fn engine(method: reqwest::Method, path: &str, body: Value) -> Value {
    let mut request = reqwest::Client::new().request(method, format!("{}/{path}", engine_url()));
    if !body.is_null() {
        request = request.json(&body);
    }
    request
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .json()
        .await
        .unwrap()
}

/// An entry whose event has the given members, as JSON text, after the required ones.
pub fn entry(id: &str, ty: &str, members: &str) -> Entry {
    let event = Event::parse(&format!(
        r#"{{"specversion":"1.0","id":"{id}","source":"/shop","type":"{ty}",{members}}}"#
    ))
    .unwrap();
    Entry {
        key: *Sha256::digest(event.json()).first_chunk().unwrap(),
        time: event.time().unwrap_or_else(chrono::Utc::now),
        is_dated: event.time().is_some(),
        case: None,
        is_activity: false,
        position: None,
        event,
    }
}

pub fn dated(id: &str, time: &str) -> Entry {
    entry(id, "order.paid", &format!(r#""time":"{time}""#))
}

pub async fn append(store: &dyn Store, entries: &[Entry]) {
    let outcomes = store.append(entries, &Fields::default()).await;
    assert_eq!(
        outcomes.into_iter().map(Result::unwrap).count(),
        entries.len()
    );
    store.refresh().await.unwrap();
}

/// The ids of the matches in their order, joined by spaces.
pub async fn ids(store: &dyn Store, query: Query) -> String {
    let hits = store.search(&query, None, 1000).await.unwrap();
    hits.iter()
        .map(|hit| Event::parse(&hit.json).unwrap().id().to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

/// A unique name on the real search engine, whose indices and templates go when this does.
pub struct Indices {
    pub name: String,
}

impl Indices {
    pub fn new() -> Self {
        Self {
            name: format!("test-{:x}", fastrand::u64(..)),
        }
    }

    pub fn store(&self, config: Value) -> Arc<dyn Store> {
        eventfan_store::open(
            &settings::read(&config).unwrap(),
            &self.name,
            Path::new("."),
        )
        .unwrap()
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        let remove = async {
            for path in ["", "_index_template/"] {
                let _ = reqwest::Client::new()
                    .delete(format!("{}/{path}{}-*", engine_url(), self.name))
                    .send()
                    .await;
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(remove));
        });
    }
}
