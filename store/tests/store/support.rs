use std::path::Path;
use std::sync::Arc;

use eventfan_core::settings;
use eventfan_core::store::Store;
use serde_json::Value;

pub fn engine_url() -> String {
    let offset: u16 = std::env::var("EVENTFAN_PORT_OFFSET").map_or(0, |offset| offset.parse().unwrap());
    format!("http://127.0.0.1:{}", 9200 + offset)
}

/// A unique name on the real search engine, whose indices and templates go when this does.
pub struct Indices {
    pub name: String,
}

impl Indices {
    pub fn new() -> Self {
        Self { name: format!("test-{:x}", fastrand::u64(..)) }
    }

    pub fn store(&self, config: Value) -> Arc<dyn Store> {
        eventfan_store::open(&settings::read(&config).unwrap(), &self.name, Path::new(".")).unwrap()
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        let remove = async {
            for path in ["", "_index_template/"] {
                let _ = reqwest::Client::new().delete(format!("{}/{path}{}-*", engine_url(), self.name)).send().await;
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(remove));
        });
    }
}
