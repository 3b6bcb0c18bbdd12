//! Counts and deletes indices on the real OpenSearch.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, Method};
use serde_json::Value;

use crate::servers::address;

pub static HTTP: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .build()
        .expect("a plain client")
});

pub fn url() -> String {
    format!("http://{}", address(9200))
}

pub async fn call(method: Method, path: &str, body: String) -> Result<Value> {
    let request = HTTP
        .request(method, format!("{}/{path}", url()))
        .header("content-type", "application/json");
    Ok(request
        .body(body)
        .send()
        .await?
        .error_for_status()?
        .json()
        .await?)
}

/// How many documents have been written, searchable or not.
pub async fn written(prefix: &str) -> Result<u64> {
    let stats = call(
        Method::GET,
        &format!("{prefix}*/_stats/indexing?filter_path=_all"),
        String::new(),
    )
    .await?;
    Ok(stats["_all"]["primaries"]["indexing"]["index_total"]
        .as_u64()
        .unwrap_or(0))
}

/// How many distinct documents there are.
pub async fn count(prefix: &str) -> Result<u64> {
    call(Method::POST, &format!("{prefix}*/_refresh"), String::new()).await?;
    call(Method::GET, &format!("{prefix}*/_count"), String::new()).await?["count"]
        .as_u64()
        .context("no count")
}

/// Waits until no refresh or merge is left over, which would slow whoever writes next.
pub async fn settle(prefix: &str) -> Result<()> {
    call(Method::POST, &format!("{prefix}*/_refresh"), String::new()).await?;
    let path = format!("{prefix}*/_stats/merge?filter_path=_all");
    while call(Method::GET, &path, String::new()).await?["_all"]["total"]["merges"]["current"]
        .as_u64()
        > Some(0)
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Deletes indices, and leaves their template.
pub async fn delete_indices(prefix: &str) -> Result<()> {
    call(Method::DELETE, &format!("{prefix}*"), String::new())
        .await
        .map(drop)
}

pub async fn delete_templates(prefix: &str) -> Result<()> {
    // Having none is an error to OpenSearch, so the status is not read.
    Ok(HTTP
        .delete(format!("{}/_index_template/{prefix}*", url()))
        .send()
        .await
        .map(drop)?)
}
