//! Approvals in the store, changed by compare-and-set.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::store::{Document, DocumentQuery};
use eventfan_core::{Failure, Worker};
use serde::Deserialize;

use crate::ids;
use crate::workflow::{Record, Standing, State, VERSION};

const COLLECTION: &str = "approvals";

/// A document is listed by its standing, and by whether it has tasks, which is what `--drain` waits for.
fn word(standing: Standing, is_working: bool) -> String {
    format!(
        "{}{}",
        standing.word(),
        if is_working { "_working" } else { "" }
    )
}

/// What is stalled is also pending.
pub fn words(wanted: &[Standing]) -> Vec<String> {
    let stalled = wanted
        .contains(&Standing::In(State::Pending))
        .then_some(&Standing::Stalled);
    wanted
        .iter()
        .chain(stalled)
        .flat_map(|standing| [word(*standing, false), word(*standing, true)])
        .collect()
}

#[derive(Clone)]
pub struct Storage {
    pub worker: Arc<dyn Worker>,
}

impl Storage {
    pub async fn get(&self, id: &str) -> Result<Option<Record>, Failure> {
        self.worker
            .store()
            .get(COLLECTION, id)
            .await?
            .map(|(document, _)| read(&document))
            .transpose()
    }

    /// The approval with this id, and those that have followed it, each after an expiry.
    pub async fn succession(&self, id: &str) -> Result<Vec<Record>, Failure> {
        let mut records = Vec::from_iter(self.get(id).await?);
        while let Some(expired) = records.last().filter(|record| record.has_expired())
            && let Some(successor) = self.get(&ids::of_successor(&expired.id)).await?
        {
            records.push(successor);
        }
        Ok(records)
    }

    /// The last of the [`succession`](Self::succession).
    pub async fn latest(&self, id: &str) -> Result<Option<Record>, Failure> {
        Ok(self.succession(id).await?.pop())
    }

    /// Brings the approval up to the present and changes it, again and again until nobody else wrote first.
    pub async fn update<T>(
        &self,
        id: &str,
        change: impl Fn(&mut Record, DateTime<Utc>) -> T,
    ) -> Result<Option<(Record, T)>, Failure> {
        self.update_or(id, || None, change).await
    }

    /// Like [`update`](Self::update), starting from `blank` if there is no such approval.
    pub async fn update_or<T>(
        &self,
        id: &str,
        blank: impl Fn() -> Option<Record>,
        change: impl Fn(&mut Record, DateTime<Utc>) -> T,
    ) -> Result<Option<(Record, T)>, Failure> {
        let store = self.worker.store();
        loop {
            let (stored, revision) = store.get(COLLECTION, id).await?.unzip();
            let before = stored.as_ref().map(read).transpose()?;
            let Some(mut record) = before.clone().or_else(&blank) else {
                return Ok(None);
            };
            let now = Utc::now();
            if before.is_some() {
                record.tick(now);
            }
            let result = change(&mut record, now);
            if before.as_ref() == Some(&record)
                || store
                    .put(COLLECTION, &write(&record), revision)
                    .await?
                    .is_some()
            {
                return Ok(Some((record, result)));
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await;
        }
    }

    pub async fn list(&self, query: &DocumentQuery) -> Result<Vec<Record>, Failure> {
        self.worker
            .store()
            .list(COLLECTION, query)
            .await?
            .iter()
            .map(|(document, _)| read(document))
            .collect()
    }

    /// The ids of a sink's approvals that are due, the longest due first.
    pub async fn due(&self, sink: &str, limit: usize, fresh: bool) -> Result<Vec<String>, Failure> {
        let query = DocumentQuery {
            owner: Some(sink.into()),
            due_by: Some(Utc::now()),
            limit,
            fresh,
            ..Default::default()
        };
        Ok(self
            .worker
            .store()
            .list(COLLECTION, &query)
            .await?
            .into_iter()
            .map(|(document, _)| document.id)
            .collect())
    }

    pub async fn count(&self, sink: Option<&str>, state: State) -> Result<u64, Failure> {
        let query = DocumentQuery {
            owner: sink.map(Into::into),
            states: words(&[Standing::In(state)]),
            ..Default::default()
        };
        self.worker.store().tally(COLLECTION, &query).await
    }

    pub async fn has_work(&self, sink: &str) -> Result<bool, Failure> {
        let states = Standing::all()
            .map(|standing| word(standing, true))
            .collect();
        let working = DocumentQuery {
            owner: Some(sink.into()),
            states,
            fresh: true,
            ..Default::default()
        };
        Ok(self.worker.store().tally(COLLECTION, &working).await? > 0
            || !self.due(sink, 1, false).await?.is_empty())
    }
}

fn write(record: &Record) -> Document {
    Document {
        id: record.id.clone(),
        owner: record.sink.clone(),
        state: word(record.standing(), record.is_working()),
        created: record.opened,
        due: record.due(),
        body: serde_json::to_string(record).expect("a record has only text keys"),
    }
}

fn read(document: &Document) -> Result<Record, Failure> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let unreadable = |cause: String| {
        Failure::retry(format_args!(
            "approval {} cannot be read: {cause}",
            document.id
        ))
    };
    match serde_json::from_str(&document.body) {
        Ok(Versioned { version }) if version != VERSION => Err(unreadable(format!(
            "it has format {version}, and this eventfan reads format {VERSION}"
        ))),
        _ => serde_json::from_str(&document.body).map_err(|error| unreadable(error.to_string())),
    }
}
