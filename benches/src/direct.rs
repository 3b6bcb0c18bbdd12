//! Loads eventfan's own documents into OpenSearch from ready-made requests, with no Kafka and no worker.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::json;

use crate::opensearch::{call, count};

const BULK: usize = 1000;
const AT_ONCE: usize = 4;

pub struct DirectLoad {
    index: String,
    /// Each with its id.
    documents: Vec<(String, String)>,
    rounds: u8,
}

impl DirectLoad {
    /// Reads back about `wanted` documents of the deployment called `name`, and loads them once.
    pub async fn warmed_up(name: &str, wanted: u64) -> Result<Self> {
        let history = format!("{name}-audit-v1-");
        let wanted = wanted.min(count(&history).await?) as usize;
        let mut documents = Vec::new();
        let mut next = (
            format!("{history}*/_search?scroll=1m&sort=_doc&size={BULK}"),
            String::new(),
        );
        while documents.len() < wanted {
            let page = call(Method::POST, &next.0, next.1).await?;
            for hit in page["hits"]["hits"]
                .as_array()
                .filter(|hits| !hits.is_empty())
                .context("too few documents")?
            {
                documents.push((
                    hit["_id"].as_str().context("no id")?.to_owned(),
                    hit["_source"].to_string(),
                ));
            }
            next = (
                "_search/scroll".into(),
                json!({ "scroll": "1m", "scroll_id": page["_scroll_id"] }).to_string(),
            );
        }
        let mut load = Self {
            index: history + "direct",
            documents,
            rounds: 0,
        };
        load.round().await?;
        Ok(load)
    }

    /// Loads them all again, and gives the rate. Ids rise with time, so the round's number is their first byte.
    pub async fn round(&mut self) -> Result<f64> {
        self.rounds += 1;
        let lines = |(id, source): &(String, String)| {
            format!(
                "{}\n{source}\n",
                json!({ "create": { "_id": format!("{:02x}{}", self.rounds, &id[2..]) } })
            )
        };
        let bulks: Vec<String> = self
            .documents
            .chunks(BULK)
            .map(|bulk| bulk.iter().map(lines).collect())
            .collect();
        let path = format!("{}/_bulk?filter_path=errors", self.index);
        let start = Instant::now();
        let load = async |bulk| {
            ensure!(
                call(Method::POST, &path, bulk).await?["errors"] == false,
                "a document was refused"
            );
            Ok(())
        };
        stream::iter(bulks)
            .map(&load)
            .buffer_unordered(AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok(self.documents.len() as f64 / start.elapsed().as_secs_f64())
    }
}
