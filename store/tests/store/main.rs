//! One suite for both stores.

/// Makes a test on each store out of each `async fn(&dyn Store)`.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                let dir = tempfile::tempdir().unwrap();
                super::$test(&*eventfan_store::open(&Default::default(), "test", dir.path()).unwrap()).await;
            }

            #[tokio::test]
            #[ignore = "needs scripts/services"]
            async fn search_engine() {
                let indices = crate::support::Indices::new();
                super::$test(&*indices.store(serde_json::json!({ "url": crate::support::engine_url() }))).await;
            }
        }
    )*};
}

mod documents;
mod faults;
mod history;
mod indices;
mod proxy;
mod support;
