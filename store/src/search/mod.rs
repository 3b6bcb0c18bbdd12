//! The store in Elasticsearch or OpenSearch.

mod bulk;
mod cluster;
mod documents;
mod found;
mod history;
mod pressure;
mod template;

use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use elasticsearch::indices::IndicesRefreshParts;
use elasticsearch::params::{Conflicts, ExpandWildcards};
use elasticsearch::{DeleteByQueryParts, Elasticsearch, SearchParts};
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, Failure};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::cluster::{Answer, Cluster};
use self::template::Template;
use crate::config::Config;

pub struct SearchEngine {
    cluster: Cluster,
    documents: Template,
    history: Template,
    /// The bytes that the cluster is thought to take in one request.
    bulk_limit: AtomicUsize,
}

impl SearchEngine {
    pub fn new(urls: &[String], config: &Config, name: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            cluster: Cluster::new(urls, config)?,
            documents: Template::new(name, "docs", include_str!("documents.json")),
            history: Template::new(name, "audit", include_str!("history.json")),
            bulk_limit: bulk::MAX_BULK.into(),
        })
    }

    /// Searches. By default the engine would leave closed indices and failed shards out without a word.
    async fn ask(&self, indices: &str, body: &Value) -> Result<Answer, Failure> {
        let indices = indices.to_owned();
        let body = body.clone();
        let search = |client: Elasticsearch| async move {
            client
                .search(SearchParts::Index(&[&indices]))
                .expand_wildcards(&[ExpandWildcards::Open, ExpandWildcards::Closed])
                .allow_partial_search_results(false)
                .body(body)
                .send()
                .await
        };
        self.cluster.send(search).await
    }

    async fn make_searchable(&self, indices: &str) -> Result<(), Failure> {
        let indices = indices.to_owned();
        let refresh = |client: Elasticsearch| async move {
            client
                .indices()
                .refresh(IndicesRefreshParts::Index(&[&indices]))
                .ignore_unavailable(true)
                .send()
                .await
        };
        self.cluster
            .send(refresh)
            .await?
            .read::<IgnoredAny>()
            .map(drop)
    }

    async fn delete_matches(&self, indices: &str, query: Value) -> Result<(), Failure> {
        let indices = indices.to_owned();
        let delete = |client: Elasticsearch| async move {
            client
                .delete_by_query(DeleteByQueryParts::Index(&[&indices]))
                .ignore_unavailable(true)
                .conflicts(Conflicts::Proceed)
                .refresh(true)
                .body(json!({ "query": query }))
                .send()
                .await
        };
        self.cluster
            .send(delete)
            .await?
            .read::<IgnoredAny>()
            .map(drop)
    }
}

#[async_trait]
impl Store for SearchEngine {
    async fn check(&self) -> Result<String, Failure> {
        let about: Value = self
            .cluster
            .send(|client| async move { client.info().send().await })
            .await?
            .read()?;
        let engine = if about["version"]["distribution"] == "opensearch" {
            "OpenSearch"
        } else {
            "Elasticsearch"
        };
        match (
            about["version"]["number"].as_str(),
            about["cluster_name"].as_str(),
        ) {
            (Some(version), Some(cluster)) => Ok(format!("{engine} {version}, cluster {cluster}")),
            _ => Err(Failure::unavailable(
                "the server at `url` is neither Elasticsearch nor OpenSearch",
            )),
        }
    }
}
