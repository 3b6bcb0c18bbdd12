//! The store in Elasticsearch or OpenSearch.

mod bulk;
mod cluster;
mod documents;
mod history;
mod template;

use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use elasticsearch::http::Method;
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, Failure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use self::cluster::Cluster;
use self::template::Template;
use crate::Config;

pub struct SearchEngine {
    cluster: Cluster,
    documents: Template,
    history: Template,
    /// The bytes that the cluster is thought to take in one request.
    bulk_limit: AtomicUsize,
}

#[derive(Deserialize)]
struct Found<H> {
    hits: Hits<H>,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Value,
    #[serde(default)]
    aggregations: Value,
}

#[derive(Deserialize)]
struct Hits<H> {
    hits: Vec<H>,
    #[serde(default)]
    total: Value,
}

impl SearchEngine {
    pub fn new(urls: &[String], config: &Config, name: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            cluster: Cluster::new(urls, config)?,
            documents: Template::new(name, "docs", include_str!("documents.json")),
            history: Template::new(name, "audit", include_str!("history.json")),
            bulk_limit: history::MAX_BULK.into(),
        })
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T, Failure> {
        self.cluster.send_json(method, path, body).await?.read()
    }

    /// Searches, and fails rather than give a part of the answer.
    async fn find<H: DeserializeOwned>(&self, indices: &str, body: &Value) -> Result<Found<H>, Failure> {
        let path = format!("{indices}/_search?ignore_unavailable=true&allow_partial_search_results=false");
        let found: Found<H> = self.call(Method::Post, &path, body).await?;
        match found.timed_out || found.shards["failed"] != 0 {
            true => Err(Failure::unavailable(format!("only a part of the store answered: {}", found.shards))),
            false => Ok(found),
        }
    }

    async fn make_searchable(&self, indices: &str) -> Result<(), Failure> {
        let path = format!("{indices}/_refresh?ignore_unavailable=true");
        self.cluster.send(Method::Post, &path, None).await?.read::<IgnoredAny>().map(drop)
    }

    async fn delete_matches(&self, indices: &str, query: Value) -> Result<(), Failure> {
        let path = format!("{indices}/_delete_by_query?ignore_unavailable=true&conflicts=proceed&refresh=true");
        self.call::<IgnoredAny>(Method::Post, &path, &json!({ "query": query })).await.map(drop)
    }
}

#[async_trait]
impl Store for SearchEngine {
    async fn check(&self) -> Result<String, Failure> {
        let about: Value = self.cluster.send(Method::Get, "", None).await?.read()?;
        let engine = if about["version"]["distribution"] == "opensearch" { "OpenSearch" } else { "Elasticsearch" };
        match (about["version"]["number"].as_str(), about["cluster_name"].as_str()) {
            (Some(version), Some(cluster)) => Ok(format!("{engine} {version}, cluster {cluster}")),
            _ => Err(Failure::unavailable("the server at `url` is neither Elasticsearch nor OpenSearch")),
        }
    }
}
