//! Documents as rows of one table.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use eventfan_core::Failure;
use eventfan_core::store::{Document, DocumentQuery, Documents, Revision};
use rusqlite::types::Value;
use rusqlite::{OptionalExtension, Row, params};

use super::{Conditions, Sqlite};
use crate::time::from_millis;

const SELECT: &str = "SELECT id, owner, state, created, due, body, revision FROM documents";
// A revision is random, so that a document that was removed and made again repeats none.
const CREATE: &str =
    "INSERT INTO documents (collection, id, owner, state, created, due, body, revision)
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, random() WHERE ?8 IS NULL ON CONFLICT DO NOTHING";
const REPLACE: &str =
    "UPDATE documents SET owner = ?3, state = ?4, created = ?5, due = ?6, body = ?7,
    revision = random() WHERE collection = ?1 AND id = ?2 AND revision = ?8";

#[async_trait]
impl Documents for Sqlite {
    async fn get(
        &self,
        collection: &str,
        id: &str,
    ) -> Result<Option<(Document, Revision)>, Failure> {
        let sql = format!("{SELECT} WHERE collection = ? AND id = ?");
        let key = [collection, id].map(str::to_owned);
        self.readers
            .run(move |db| db.prepare_cached(&sql)?.query_row(key, read).optional())
            .await
    }

    async fn put(
        &self,
        collection: &str,
        document: &Document,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, Failure> {
        let collection = collection.to_owned();
        let Document {
            id,
            owner,
            state,
            created,
            due,
            body,
        } = document.clone();
        let created = created.timestamp_millis();
        let due = due.map(|due| due.timestamp_millis());
        let expected = expected.map(|revision| revision.0.cast_signed());
        let sql = format!(
            "{} RETURNING revision",
            if expected.is_some() { REPLACE } else { CREATE }
        );
        self.writer
            .run(move |db| {
                let transaction = db.transaction()?;
                let values = params![collection, id, owner, state, created, due, body, expected];
                let written = transaction
                    .prepare_cached(&sql)?
                    .query_row(values, revision)
                    .optional()?;
                transaction.commit().map(|()| written)
            })
            .await
    }

    async fn list(
        &self,
        collection: &str,
        query: &DocumentQuery,
    ) -> Result<Vec<(Document, Revision)>, Failure> {
        let mut conditions = conditions(collection, query);
        if let (Some((created, id)), None) = (&query.after, query.due_by) {
            conditions.add(
                "(created, id) < (?, ?)",
                [Value::from(created.timestamp_millis()), id.clone().into()],
            );
        }
        let order = if query.due_by.is_some() {
            "due, id"
        } else {
            "created DESC, id DESC"
        };
        let sql = format!(
            "{SELECT} WHERE {} ORDER BY {order} LIMIT {}",
            conditions.sql(),
            query.limit
        );
        self.readers
            .run(move |db| {
                db.prepare_cached(&sql)?
                    .query_map(conditions.params(), read)?
                    .collect()
            })
            .await
    }

    async fn tally(&self, collection: &str, query: &DocumentQuery) -> Result<u64, Failure> {
        let conditions = conditions(collection, query);
        let sql = format!("SELECT count(*) FROM documents WHERE {}", conditions.sql());
        self.readers
            .run(move |db| {
                db.query_row(&sql, conditions.params(), |row| {
                    row.get(0).map(i64::cast_unsigned)
                })
            })
            .await
    }

    async fn remove_due(&self, collection: &str, time: DateTime<Utc>) -> Result<(), Failure> {
        let values = (collection.to_owned(), time.timestamp_millis());
        self.writer
            .run(|db| {
                db.execute(
                    "DELETE FROM documents WHERE collection = ? AND due <= ?",
                    values,
                )
                .map(drop)
            })
            .await
    }
}

fn conditions(collection: &str, query: &DocumentQuery) -> Conditions {
    let mut conditions = Conditions::default();
    conditions.add("collection = ?", [collection.to_owned()]);
    if let Some(owner) = &query.owner {
        conditions.add("owner = ?", [owner.clone()]);
    }
    if !query.states.is_empty() {
        conditions.add_one_of("state", &query.states);
    }
    if let Some(time) = query.due_by {
        conditions.add("due <= ?", [time.timestamp_millis()]);
    }
    conditions
}

fn read(row: &Row) -> rusqlite::Result<(Document, Revision)> {
    let document = Document {
        id: row.get("id")?,
        owner: row.get("owner")?,
        state: row.get("state")?,
        created: from_millis(row.get("created")?),
        due: row.get::<_, Option<i64>>("due")?.map(from_millis),
        body: row.get("body")?,
    };
    Ok((document, revision(row)?))
}

fn revision(row: &Row) -> rusqlite::Result<Revision> {
    Ok(Revision(row.get::<_, i64>("revision")?.cast_unsigned(), 0))
}
