//! The history in SQLite. One full-text index answers every filter but time.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use eventfan_core::Failure;
use eventfan_core::store::{
    Cursor, EARLIEST_REAL_TIME, Entry, Fields, Group, Grouping, History, Hit, Query,
};
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};

use super::append::{Tokens, append, first_place};
use super::{Conditions, Sqlite};
use crate::terms::Needle;
use crate::time::from_millis;

const COLUMNS: &str = r#"key, json, time, "case", activity, position, entries.place"#;
const WITH_EVENTS: &str = "CROSS JOIN events ON events.place = entries.place";
/// How far past their time a crowd of simultaneous entries can be placed: room for 32 million.
const CROWDING: TimeDelta = TimeDelta::seconds(1);
/// Entries removed in one transaction, so that writers get their turn.
const REMOVED_AT_ONCE: usize = 2000;

#[async_trait]
impl History for Sqlite {
    async fn append(&self, entries: &[Entry], _: &Fields) -> Vec<Result<(), Failure>> {
        let owned = entries.to_vec();
        vec![self.writer.run(move |db| append(db, &owned)).await; entries.len()]
    }

    async fn fetch(&self, entries: &[Entry]) -> Result<Vec<Option<Hit>>, Failure> {
        let keys: Vec<_> = entries.iter().map(|entry| entry.key).collect();
        self.readers
            .run(move |db| {
                let snapshot = db.transaction()?;
                let mut lookup = snapshot.prepare(&format!(
                    "SELECT {COLUMNS} FROM entries {WITH_EVENTS} WHERE key = ?"
                ))?;
                keys.iter()
                    .map(|key| lookup.query_row([key], hit).optional())
                    .collect()
            })
            .await
    }

    async fn search(
        &self,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<Hit>, Failure> {
        let query = query.clone();
        self.readers
            .run(move |db| {
                let Plan { tables, place, conditions } = Plan::new(db, &query, after)?;
                let filter = conditions.sql();
                let sql = format!(
                    "SELECT {COLUMNS} FROM {tables} {WITH_EVENTS} WHERE {filter} ORDER BY {place} DESC LIMIT {limit}"
                );
                db.prepare(&sql)?.query_map(conditions.params(), hit)?.collect()
            })
            .await
    }

    async fn count(&self, query: &Query, by: Grouping) -> Result<Vec<(Group, u64)>, Failure> {
        let query = query.clone();
        self.readers.run(move |db| count(db, &query, by)).await
    }

    async fn refresh(&self) -> Result<(), Failure> {
        Ok(())
    }

    async fn remove_before(&self, time: DateTime<Utc>) -> Result<(), Failure> {
        while self.writer.run(move |db| remove_some(db, time)).await? > 0 {}
        Ok(())
    }
}

/// Where and how to look for a query's matches.
struct Plan {
    tables: &'static str,
    /// The first table's column of places. Bounds and order on it cost nothing.
    place: &'static str,
    conditions: Conditions,
}

impl Plan {
    fn new(db: &Connection, query: &Query, after: Option<Cursor>) -> rusqlite::Result<Self> {
        let mut conditions = Conditions::default();
        let (tables, place) = match full_text_query(db, query)? {
            Some(expression) => {
                conditions.add("finder MATCH ?", [expression]);
                (
                    "finder CROSS JOIN entries ON entries.place = finder.rowid",
                    "finder.rowid",
                )
            }
            None => ("entries NOT INDEXED", "entries.place"),
        };
        let mut lowest = i64::MIN;
        let mut beyond = after.map_or(i64::MAX, |cursor| cursor.0);
        if let Some(since) = query.since.map(|since| since.timestamp_millis()) {
            conditions.add("time >= ?", [since]);
            lowest = first_place(from_millis(since));
        }
        if let Some(until) = query.until {
            conditions.add("time < ?", [until.timestamp_millis()]);
            beyond = beyond.min(
                until
                    .checked_add_signed(CROWDING)
                    .map_or(i64::MAX, first_place),
            );
        }
        if let Some(since) = query.stored_since.map(|since| since.timestamp_millis()) {
            conditions.add("stored >= ?", [since]);
            let sql = "SELECT min(place), max(place) + 1 FROM entries INDEXED BY entries_by_arrival WHERE stored >= ?";
            let (first, end): (Option<i64>, Option<i64>) =
                db.query_row(sql, [since], |row| row.try_into())?;
            lowest = lowest.max(first.unwrap_or(0));
            beyond = beyond.min(end.unwrap_or(0));
        }
        conditions.add(format!("{place} >= ? AND {place} < ?"), [lowest, beyond]);
        Ok(Self {
            tables,
            place,
            conditions,
        })
    }
}

fn full_text_query(db: &Connection, query: &Query) -> rusqlite::Result<Option<String>> {
    let exact = |add: &dyn Fn(&mut Tokens)| {
        let mut token = Tokens::default();
        add(&mut token);
        format!("terms:\"{}\"", token.0)
    };
    let needle = |term| match Needle::from(term) {
        Needle::Term(term) => exact(&|token| token.push(&term)),
        Needle::Phrase(words) => format!("words:\"{words}\""),
    };
    let mut lists: Vec<Vec<String>> = query
        .terms
        .iter()
        .map(|terms| terms.iter().map(needle).collect())
        .collect();
    if !query.types.is_empty() {
        let fitting = types(db)?
            .into_iter()
            .filter(|(_, name)| query.types.iter().any(|pattern| pattern.matches(name)));
        lists.push(
            fitting
                .map(|(id, _)| exact(&|token| token.push_type(id)))
                .collect(),
        );
    }
    let any_of = |list: &Vec<String>| {
        if list.is_empty() {
            "terms:none".into()
        } else {
            format!("({})", list.join(" OR "))
        }
    };
    Ok((!lists.is_empty()).then(|| lists.iter().map(any_of).collect::<Vec<_>>().join(" AND ")))
}

fn types(db: &Connection) -> rusqlite::Result<HashMap<i64, String>> {
    db.prepare_cached("SELECT id, name FROM types")?
        .query_map([], |row| row.try_into())?
        .collect()
}

/// `GROUP BY` would sort every match first.
fn count(db: &Connection, query: &Query, by: Grouping) -> rusqlite::Result<Vec<(Group, u64)>> {
    let Plan {
        tables, conditions, ..
    } = Plan::new(db, query, None)?;
    let (column, step) = match by {
        Grouping::Type => ("type", 1),
        Grouping::Time(length) => ("time", length.as_millis() as i64),
    };
    let mut counts = BTreeMap::new();
    let mut matches = db.prepare(&format!(
        "SELECT {column} FROM {tables} WHERE {}",
        conditions.sql()
    ))?;
    for value in matches.query_map(conditions.params(), |row| row.get::<_, i64>(0))? {
        *counts.entry(value?.div_euclid(step) * step).or_default() += 1;
    }
    let mut names = types(db)?;
    let mut group = |value| match by {
        Grouping::Type => Group::Type(names.remove(&value).unwrap_or_default()),
        Grouping::Time(_) => Group::Time(from_millis(value)),
    };
    let mut counts: Vec<_> = counts
        .into_iter()
        .map(|(value, count)| (group(value), count))
        .collect();
    counts.sort();
    Ok(counts)
}

fn remove_some(db: &mut Connection, before: DateTime<Utc>) -> rusqlite::Result<usize> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let sql = format!(
        "SELECT place FROM entries WHERE place >= ?1 AND place < ?2 AND time < ?3
         UNION ALL SELECT place FROM entries WHERE stored < ?3 LIMIT {REMOVED_AT_ONCE}"
    );
    let bounds = [
        first_place(EARLIEST_REAL_TIME),
        first_place(before + CROWDING),
        before.timestamp_millis(),
    ];
    let places: Vec<i64> = db
        .prepare(&sql)?
        .query_map(bounds, |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for table in ["entries", "events", "finder"] {
        let mut delete = db.prepare(&format!("DELETE FROM {table} WHERE rowid = ?"))?;
        places
            .iter()
            .try_for_each(|place| delete.execute([place]).map(drop))?;
    }
    db.commit().map(|()| places.len())
}

fn hit(row: &Row) -> rusqlite::Result<Hit> {
    let (key, json, time, case, is_activity, position, place): (Vec<u8>, _, _, _, _, _, _) =
        row.try_into()?;
    Ok(Hit {
        key: hex::encode(key),
        json,
        time: from_millis(time),
        case,
        is_activity,
        position,
        cursor: Cursor(place, 0),
    })
}
