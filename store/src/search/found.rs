//! The answer to a search.

use eventfan_core::Failure;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cluster::Answer;

#[derive(Deserialize)]
pub struct Found<H> {
    pub hits: Hits<H>,
    pub timed_out: bool,
    #[serde(rename = "_shards")]
    pub shards: Value,
    #[serde(default)]
    pub aggregations: Value,
}

#[derive(Deserialize)]
pub struct Hits<H> {
    pub hits: Vec<H>,
    #[serde(default)]
    pub total: Value,
}

impl<H: DeserializeOwned> Found<H> {
    /// Fails rather than give a part of the answer.
    pub fn read(answer: &Answer) -> Result<Self, Failure> {
        let found: Self = answer.read()?;
        if found.timed_out || found.shards["failed"] != 0 {
            return Err(Failure::unavailable(format!(
                "only a part of the store answered: {}",
                found.shards
            )));
        }
        Ok(found)
    }
}
