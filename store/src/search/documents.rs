//! Documents in one index for each collection.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use elasticsearch::params::OpType;
use elasticsearch::{Elasticsearch, GetParts, IndexParts};
use eventfan_core::Failure;
use eventfan_core::store::{Document, DocumentQuery, Documents, Revision};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SearchEngine;
use super::found::Found;
use crate::time::from_millis;

#[derive(Clone, Serialize, Deserialize)]
struct Source {
    id: String,
    owner: String,
    state: String,
    created: i64,
    due: Option<i64>,
    body: String,
}

#[derive(Deserialize)]
struct Stored<S = Source> {
    #[serde(rename = "_source")]
    source: S,
    #[serde(rename = "_seq_no")]
    sequence: u64,
    #[serde(rename = "_primary_term")]
    term: u64,
}

impl From<Stored> for (Document, Revision) {
    fn from(
        Stored {
            source,
            sequence,
            term,
        }: Stored,
    ) -> Self {
        let Source {
            id,
            owner,
            state,
            created,
            due,
            body,
        } = source;
        let created = from_millis(created);
        let due = due.map(from_millis);
        (
            Document {
                id,
                owner,
                state,
                created,
                due,
                body,
            },
            Revision(sequence, term),
        )
    }
}

#[async_trait]
impl Documents for SearchEngine {
    async fn get(
        &self,
        collection: &str,
        id: &str,
    ) -> Result<Option<(Document, Revision)>, Failure> {
        if !is_id(id) {
            return Ok(None);
        }
        let index = self.documents.index(collection);
        let id = id.to_owned();
        let get = |client: Elasticsearch| async move {
            client.get(GetParts::IndexId(&index, &id)).send().await
        };
        let answer = self.cluster.send(get).await?;
        // A proxy's 404 says nothing about the document.
        let is_absent = |body: Value| {
            body["found"] == false || body["error"]["type"] == "index_not_found_exception"
        };
        match answer.status {
            404 if serde_json::from_slice(&answer.body).is_ok_and(is_absent) => Ok(None),
            _ => Ok(Some(answer.read::<Stored>()?.into())),
        }
    }

    async fn put(
        &self,
        collection: &str,
        document: &Document,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, Failure> {
        self.documents.ensure(&self.cluster).await?;
        let Document {
            id,
            owner,
            state,
            created,
            due,
            body,
        } = document.clone();
        let index = self.documents.index(collection);
        let created = created.timestamp_millis();
        let due = due.map(|due| due.timestamp_millis());
        let source = Source {
            id,
            owner,
            state,
            created,
            due,
            body,
        };
        let write = |client: Elasticsearch| async move {
            let request = client
                .index(IndexParts::IndexId(&index, &source.id))
                .body(&source);
            let request = match expected {
                Some(Revision(sequence, term)) => request
                    .if_seq_no(sequence as i64)
                    .if_primary_term(term as i64),
                None => request.op_type(OpType::Create),
            };
            request.send().await
        };
        let answer = self.cluster.send(write).await?;
        match answer.status {
            409 if answer.is_repeat => Err(Failure::unavailable(
                "a node failed during a write, which may have happened",
            )),
            409 => Ok(None),
            _ => answer
                .read()
                .map(|stored: Stored<Option<()>>| Some(Revision(stored.sequence, stored.term))),
        }
    }

    async fn list(
        &self,
        collection: &str,
        query: &DocumentQuery,
    ) -> Result<Vec<(Document, Revision)>, Failure> {
        let mut body = json!({
            "query": filter(query),
            "size": query.limit,
            "sort": if query.due_by.is_some() { json!(["due", "id"]) } else { json!([{ "created": "desc" }, { "id": "desc" }]) },
            "seq_no_primary_term": true,
            "track_total_hits": false,
        });
        if let (Some((created, id)), None) = (&query.after, query.due_by) {
            body["search_after"] = json!([created.timestamp_millis(), id]);
        }
        let found = self.find_documents(collection, query.fresh, &body).await?;
        Ok(found
            .into_iter()
            .flat_map(|found| found.hits.hits)
            .map(Into::into)
            .collect())
    }

    async fn tally(&self, collection: &str, query: &DocumentQuery) -> Result<u64, Failure> {
        let body = json!({ "query": filter(query), "size": 0, "track_total_hits": true });
        let found = self.find_documents(collection, query.fresh, &body).await?;
        Ok(found
            .and_then(|found| found.hits.total["value"].as_u64())
            .unwrap_or(0))
    }

    async fn remove_due(&self, collection: &str, time: DateTime<Utc>) -> Result<(), Failure> {
        let due = filter(&DocumentQuery {
            due_by: Some(time),
            ..DocumentQuery::default()
        });
        self.delete_matches(&self.index_to_search(collection, true).await?, due)
            .await
    }
}

impl SearchEngine {
    /// `None` if nothing was ever written to the collection.
    async fn find_documents(
        &self,
        collection: &str,
        fresh: bool,
        body: &Value,
    ) -> Result<Option<Found<Stored>>, Failure> {
        let answer = self
            .ask(&self.index_to_search(collection, fresh).await?, body)
            .await?;
        if answer.status == 404 && answer.error()["type"] == "index_not_found_exception" {
            return Ok(None);
        }
        Found::read(&answer).map(Some)
    }

    async fn index_to_search(&self, collection: &str, fresh: bool) -> Result<String, Failure> {
        let index = self.documents.index(collection);
        if fresh {
            self.make_searchable(&index).await?;
        }
        Ok(index)
    }
}

/// Ids come from links and command lines, and one such as `..` would name another path.
fn is_id(id: &str) -> bool {
    (1..=128).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn filter(query: &DocumentQuery) -> Value {
    let filters = [
        query
            .owner
            .as_ref()
            .map(|owner| json!({ "term": { "owner": owner } })),
        (!query.states.is_empty()).then(|| json!({ "terms": { "state": query.states } })),
        query
            .due_by
            .map(|time| json!({ "range": { "due": { "lte": time.timestamp_millis() } } })),
    ];
    json!({ "bool": { "filter": filters.into_iter().flatten().collect::<Value>() } })
}
