//! The store in Elasticsearch or OpenSearch.

mod bulk;
mod cluster;
mod documents;
mod history;
mod pressure;
mod template;

use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use elasticsearch::http::Method;
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, Failure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use self::cluster::{Answer, Cluster};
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

impl<H: DeserializeOwned> Found<H> {
    /// Fails rather than give a part of the answer.
    fn read(answer: &Answer) -> Result<Self, Failure> {
        let found: Self = answer.read()?;
        if found.timed_out || found.shards["failed"] != 0 {
            return Err(Failure::unavailable(format!("only a part of the store answered: {}", found.shards)));
        }
        Ok(found)
    }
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

    /// Searches. By default the engine would leave closed indices and failed shards out without a word.
    async fn ask(&self, indices: &str, body: &Value) -> Result<Answer, Failure> {
        let path = format!("{indices}/_search?expand_wildcards=open,closed&allow_partial_search_results=false");
        self.cluster.send_json(Method::Post, &path, body).await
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
