//! Counts, copies and deletes indices on the real OpenSearch.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::report::{Figures, medians};
use crate::rig::address;

pub static HTTP: LazyLock<Client> = LazyLock::new(|| Client::builder().no_proxy().build().expect("a plain client"));

pub fn url() -> String {
    format!("http://{}", address(9200))
}

async fn call(method: Method, path: &str, body: String) -> Result<Value> {
    let request = HTTP.request(method, format!("{}/{path}", url())).header("content-type", "application/json");
    Ok(request.body(body).send().await?.error_for_status()?.json().await?)
}

/// How many documents have been written, searchable or not.
pub async fn written(prefix: &str) -> Result<u64> {
    let stats = call(Method::GET, &format!("{prefix}*/_stats/indexing?filter_path=_all"), String::new()).await?;
    Ok(stats["_all"]["primaries"]["indexing"]["index_total"].as_u64().unwrap_or(0))
}

/// How many distinct documents there are.
pub async fn count(prefix: &str) -> Result<u64> {
    call(Method::POST, &format!("{prefix}*/_refresh"), String::new()).await?;
    call(Method::GET, &format!("{prefix}*/_count"), String::new()).await?["count"].as_u64().context("no count")
}

/// Deletes indices, and leaves their template.
pub async fn delete_indices(prefix: &str) -> Result<()> {
    call(Method::DELETE, &format!("{prefix}*"), String::new()).await.map(drop)
}

pub async fn delete_templates(prefix: &str) -> Result<()> {
    // Having none is an error to OpenSearch, so the status is not read.
    Ok(HTTP.delete(format!("{}/_index_template/{prefix}*", url())).send().await.map(drop)?)
}

/// Reads eventfan's documents back, and times loading them into a new index from ready-made requests.
pub async fn load_directly(name: &str, runs: usize) -> Result<Figures> {
    const BULK: usize = 1000;
    let mut bulks = Vec::new();
    let mut page =
        call(Method::POST, &format!("{name}-audit*/_search?scroll=1m&sort=_doc&size={BULK}"), String::new()).await?;
    while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
        let lines =
            hits.iter().map(|hit| format!("{}\n{}\n", json!({ "create": { "_id": hit["_id"] } }), hit["_source"]));
        bulks.push((hits.len(), lines.collect::<String>()));
        page = call(
            Method::POST,
            "_search/scroll",
            json!({ "scroll": "1m", "scroll_id": page["_scroll_id"] }).to_string(),
        )
        .await?;
    }
    delete_indices(name).await?;

    let path = &format!("{name}-audit-v1-direct/_bulk?filter_path=errors");
    let load = async |(documents, body): &(usize, String)| {
        ensure!(call(Method::POST, path, body.clone()).await?["errors"] == false, "a document was refused");
        Ok(*documents)
    };
    let mut rates = Vec::new();
    for part in bulks.chunks(bulks.len().div_ceil(runs + 1)) {
        let start = Instant::now();
        let loaded: Vec<usize> = stream::iter(part).map(&load).buffer_unordered(4).try_collect().await?;
        rates.push(vec![("events_per_second", loaded.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64())]);
    }
    // The first part is the warm-up.
    Ok(medians(&rates[rates.len().saturating_sub(runs)..]))
}
