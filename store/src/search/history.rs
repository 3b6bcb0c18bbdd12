//! The history in indices that are dated by event.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use elasticsearch::indices::{IndicesDeleteParts, IndicesGetAliasParts};
use elasticsearch::{BulkParts, Elasticsearch, MgetParts};
use eventfan_core::store::{
    Cursor, EARLIEST_REAL_TIME, Entry, Fields, Group, Grouping, History, Hit, Query,
};
use eventfan_core::{Failure, Pattern};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cluster::describe;
use super::found::Found;
use super::{SearchEngine, bulk, pressure};
use crate::terms::Needle;
use crate::time::from_millis;

/// All that is read of a bulk request's answer.
const BULK_REPORT: [&str; 3] = ["errors", "items.*.status", "items.*.error"];
const SOURCE: [&str; 6] = ["raw", "time", "order", "case", "activity", "position"];
/// An event of this many bytes may be more than a small heap takes.
const LARGE_EVENT: usize = 1 << 20;
const GROUPS_AT_ONCE: usize = 5000;

#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "_id")]
    key: String,
    #[serde(rename = "_source")]
    source: Option<Source>,
    error: Option<Value>,
}

/// A document that somebody has damaged must still be shown, and be found altered.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    raw: String,
    time: i64,
    order: i64,
    case: Option<String>,
    activity: bool,
    position: Option<String>,
}

#[derive(Deserialize)]
struct Fetched {
    docs: Vec<Stored>,
}

impl Stored {
    fn into_hit(self) -> Option<Hit> {
        let Source {
            raw: json,
            time,
            order,
            case,
            activity: is_activity,
            position,
        } = self.source?;
        let cursor = Cursor(time, order);
        let time = from_millis(time);
        Some(Hit {
            key: self.key,
            json,
            time,
            case,
            is_activity,
            position,
            cursor,
        })
    }
}

#[async_trait]
impl History for SearchEngine {
    async fn append(&self, entries: &[Entry], fields: &Fields) -> Vec<Result<(), Failure>> {
        let mut outcomes = Vec::with_capacity(entries.len());
        while outcomes.len() < entries.len() {
            match self.append_some(&entries[outcomes.len()..], fields).await {
                Ok(more) => outcomes.extend(more),
                Err(failure) => outcomes.resize(entries.len(), Err(failure)),
            }
        }
        outcomes
    }

    async fn fetch(&self, entries: &[Entry]) -> Result<Vec<Option<Hit>>, Failure> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let address = |entry| json!({ "_index": bulk::index(&self.history, entry), "_id": hex::encode(entry.key) });
        let body = json!({ "docs": entries.iter().map(address).collect::<Value>() });
        let get_all = |client: Elasticsearch| async move {
            client
                .mget(MgetParts::None)
                ._source_includes(&SOURCE)
                .body(body)
                .send()
                .await
        };
        let fetched: Fetched = self.cluster.send(get_all).await?.read()?;
        let hit = |stored: Stored| match &stored.error {
            Some(error) if error["type"] != "index_not_found_exception" => {
                Err(Failure::unavailable(describe(error)))
            }
            _ => Ok(stored.into_hit()),
        };
        fetched.docs.into_iter().map(hit).collect()
    }

    async fn search(
        &self,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<Hit>, Failure> {
        let mut body = json!({
            "query": filter(query),
            "size": limit,
            "sort": [{ "time": "desc" }, { "order": "desc" }],
            "_source": SOURCE,
            "track_total_hits": false,
        });
        if let Some(Cursor(time, order)) = after {
            body["search_after"] = json!([time, order]);
        }
        let found = self.find_entries(query, &body).await?;
        Ok(found
            .hits
            .hits
            .into_iter()
            .filter_map(Stored::into_hit)
            .collect())
    }

    async fn count(&self, query: &Query, by: Grouping) -> Result<Vec<(Group, u64)>, Failure> {
        let source = match by {
            Grouping::Type => json!({ "terms": { "field": "type", "missing_bucket": true } }),
            Grouping::Time(length) => {
                json!({ "date_histogram": { "field": "time", "fixed_interval": format!("{}ms", length.as_millis()) } })
            }
        };
        let mut groups = json!({ "size": GROUPS_AT_ONCE, "sources": [{ "group": source }] });
        let mut counts = Vec::new();
        loop {
            let body = json!({ "query": filter(query), "size": 0, "aggs": { "groups": { "composite": groups } } });
            let page = self.find_entries(query, &body).await?.aggregations["groups"].take();
            let buckets = page["buckets"].as_array().map_or(&[][..], Vec::as_slice);
            counts.extend(buckets.iter().map(|bucket| {
                let key = &bucket["key"]["group"];
                let name = || Group::Type(key.as_str().unwrap_or_default().into());
                let group = key.as_i64().map(from_millis).map_or_else(name, Group::Time);
                (group, bucket["doc_count"].as_u64().unwrap_or_default())
            }));
            if buckets.len() < GROUPS_AT_ONCE {
                return Ok(counts);
            }
            groups["after"] = page["after_key"].clone();
        }
    }

    async fn refresh(&self) -> Result<(), Failure> {
        self.make_searchable(&self.all_history()).await
    }

    async fn remove_before(&self, time: DateTime<Utc>) -> Result<(), Failure> {
        let pattern = self.all_history();
        let list = |client: Elasticsearch| async move {
            client
                .indices()
                .get_alias(IndicesGetAliasParts::Index(&[&pattern]))
                .send()
                .await
        };
        let indices: BTreeMap<String, IgnoredAny> = self.cluster.send(list).await?.read()?;
        if let Some(period) = bulk::period(time) {
            let over = self.history.index("2000")..self.history.index(&period);
            for index in indices.into_keys().filter(|index| over.contains(index)) {
                let delete = |client: Elasticsearch| async move {
                    client
                        .indices()
                        .delete(IndicesDeleteParts::Index(&[&index]))
                        .ignore_unavailable(true)
                        .send()
                        .await
                };
                self.cluster.send(delete).await?.read::<IgnoredAny>()?;
            }
        }
        let dated = Query {
            since: Some(EARLIEST_REAL_TIME),
            until: Some(time),
            ..Query::default()
        };
        let old = json!({ "bool": { "should": [filter(&dated), range("stored", "lt", time)] } });
        self.refresh().await?;
        self.delete_matches(&self.all_history(), old).await
    }
}

impl SearchEngine {
    fn all_history(&self) -> String {
        self.history.index("*")
    }

    /// Passes over a closed index only if it can hold no match.
    async fn find_entries(&self, query: &Query, body: &Value) -> Result<Found<Stored>, Failure> {
        let mut indices = self.all_history();
        loop {
            let answer = self.ask(&indices, body).await?;
            let error = if answer.status == 400 {
                answer.error()
            } else {
                Value::Null
            };
            let Some(closed) = error["index"]
                .as_str()
                .filter(|_| error["type"] == "index_closed_exception")
            else {
                return Found::read(&answer);
            };
            if self.may_hold_matches(closed, query) || indices.contains(closed) {
                return Err(Failure::unavailable(format_args!(
                    "the index {closed} is closed, and may hold matches; open it, or search a time that it does not cover"
                )));
            }
            indices.extend([",-", closed]);
        }
    }

    /// The names of dated indices sort by their time.
    fn may_hold_matches(&self, index: &str, query: &Query) -> bool {
        let index_at = |time: DateTime<Utc>| Some(self.history.index(&bulk::period(time)?));
        let last_moment = query.until.map(|until| until - TimeDelta::milliseconds(1));
        let is_earlier = query
            .since
            .and_then(index_at)
            .is_some_and(|first| index < first.as_str());
        let is_later = last_moment
            .and_then(index_at)
            .is_some_and(|last| index > last.as_str());
        // A closed index takes no writes, so it has nothing new for whoever follows the history.
        query.stored_since.is_none() && (index.ends_with("undated") || !(is_earlier || is_later))
    }

    /// The outcomes of as many of the first entries as fit in a request: none, if that proved too large.
    async fn append_some(
        &self,
        entries: &[Entry],
        fields: &Fields,
    ) -> Result<Vec<Result<(), Failure>>, Failure> {
        self.history.ensure(&self.cluster).await?;
        let limit = self.bulk_limit.load(Ordering::Relaxed);
        let (body, count) = bulk::body(&self.history, entries, fields, limit);
        let size = body.len();
        let lines = Bytes::from(body);
        let write = |client: Elasticsearch| async move {
            client
                .bulk(BulkParts::None)
                .filter_path(&BULK_REPORT)
                .body(vec![lines])
                .send()
                .await
        };
        let answer = self.cluster.send(write).await?;
        let overload = bulk::overload(&answer);
        let is_too_large = answer.status == 413
            || overload
                .as_ref()
                .is_some_and(|error| pressure::can_never_fit(error, size));
        let has_large_event = || {
            entries[..count]
                .iter()
                .any(|entry| entry.event.json().len() > LARGE_EVENT)
        };
        let may_be_too_large = is_too_large || (overload.is_some() && has_large_event());
        if !may_be_too_large {
            // The limit creeps back, in case the server's has been raised.
            self.bulk_limit.store(
                bulk::MAX_BULK.min(limit + limit / 64 + 1),
                Ordering::Relaxed,
            );
            return bulk::outcomes(&answer, count);
        }
        if count > 1 {
            self.bulk_limit.store(size / 2, Ordering::Relaxed);
            return Ok(Vec::new());
        }
        let cause = match &overload {
            Some(error) => format!(
                "the store answered 429 to this event's {size} bytes: {}",
                describe(error)
            ),
            None => format!("the store answered 413 to this event's {size} bytes"),
        };
        // Without proof, it becomes a dead letter only if it keeps failing while other events are stored.
        Ok(vec![Err(if is_too_large {
            Failure::reject(cause)
        } else {
            Failure::retry(cause)
        })])
    }
}

fn filter(query: &Query) -> Value {
    let needle = |term| match Needle::from(term) {
        Needle::Term(term) => json!({ "term": { "kv": term } }),
        Needle::Phrase(words) => json!({ "match_phrase": { "text": words } }),
    };
    let any_of = |choices: Vec<Value>| {
        if choices.is_empty() {
            json!({ "match_none": {} })
        } else {
            json!({ "bool": { "should": choices } })
        }
    };
    let mut filters: Vec<_> = query
        .terms
        .iter()
        .map(|terms| any_of(terms.iter().map(needle).collect()))
        .collect();
    if !query.types.is_empty() {
        filters.push(any_of(
            query
                .types
                .iter()
                .map(|pattern| json!({ "regexp": { "type": regexp(pattern) } }))
                .collect(),
        ));
    }
    let bounds = [
        ("time", "gte", query.since),
        ("time", "lt", query.until),
        ("stored", "gte", query.stored_since),
    ];
    filters.extend(
        bounds
            .into_iter()
            .filter_map(|(field, side, time)| Some(range(field, side, time?))),
    );
    json!({ "bool": { "filter": filters } })
}

fn range(field: &str, side: &str, time: DateTime<Utc>) -> Value {
    json!({ "range": { field: { side: time.timestamp_millis(), "format": "epoch_millis" } } })
}

/// The pattern in Lucene's syntax, where a backslash makes any character but a letter literal.
fn regexp(pattern: &Pattern) -> String {
    let mut regexp = String::new();
    let mut has_word = false;
    for word in pattern.words() {
        if word == "#" {
            regexp += if has_word { r"(\..*)?" } else { r"(.*\.)?" };
            continue;
        }
        if has_word {
            regexp += r"\.";
        }
        has_word = true;
        for letter in word.chars() {
            match letter {
                '*' => regexp += "[^.]*",
                _ if letter.is_ascii_punctuation() => regexp.extend(['\\', letter]),
                _ => regexp.push(letter),
            }
        }
    }
    if has_word { regexp } else { ".*".into() }
}
