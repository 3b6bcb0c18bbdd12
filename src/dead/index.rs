//! The letters that stand, in a scratch file.

use std::collections::HashMap;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_decode::Record;
use eventfan_engine::{
    DeadLetter, KeyOnly, Marker, Omitted, Partition, SharedCopies, is_piece_key, scratch,
};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params, params_from_iter};

use super::selection::Selection;
use crate::conditions::{any_of, exactly, in_lower_case, where_clause};
use crate::kafka::{Kafka, Tail};

/// The letters' own text lies apart, so that a filter scans little.
const SCHEMA: &str = "
    PRAGMA cache_size = -16384;
    CREATE TABLE letters (
        row INTEGER PRIMARY KEY, id TEXT UNIQUE, sink TEXT, route TEXT, time INT, cause TEXT,
        topic TEXT, partition INT, offset INT, pieces_id TEXT, event TEXT, case_name TEXT, subject TEXT,
        lane INT, recipient TEXT, first_time INT
    );
    CREATE INDEX by_time ON letters (time);
    CREATE INDEX by_sink ON letters (sink, time);
    CREATE INDEX by_pieces ON letters (pieces_id) WHERE pieces_id IS NOT NULL;
    CREATE TABLE markers (id TEXT PRIMARY KEY, topic TEXT, partition INT, offset INT);
    CREATE INDEX by_position ON markers (topic, partition, offset);
    CREATE TABLE unread (id TEXT PRIMARY KEY);
    CREATE TABLE texts (row INTEGER PRIMARY KEY, value BLOB);
    CREATE TABLE pieces (key TEXT PRIMARY KEY, id TEXT, time INT, value BLOB);
    CREATE INDEX by_id ON pieces (id, time, key);";

/// Which letters are early enough for a job. A replay that fails writes its letter again, with a new time.
#[derive(Clone, Copy)]
pub enum Cutoff {
    /// Those that have not been refused since.
    Refused(DateTime<Utc>),
    /// Those that stood then, even if they have been refused again since.
    Stood(DateTime<Utc>),
}

/// How much of each letter is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Enough to count them.
    Summaries,
    Records,
}

pub enum Order {
    NewestFirst,
    /// That of their records in the input topics.
    AsRecords,
}

/// A letter that is selected, or is in the [lane](DeadLetter::lane) of one that is.
pub struct Neighbour {
    pub id: String,
    pub sink: Option<String>,
    pub lane: Option<i64>,
    pub recipient: Option<String>,
    pub is_selected: bool,
}

/// It knows a letter by the number of its row, until it next catches up.
pub struct DeadIndex {
    file: Connection,
    tail: Tail,
    depth: Depth,
}

impl DeadIndex {
    pub fn new(kafka: &Kafka, depth: Depth) -> Result<Self> {
        Ok(Self {
            file: scratch::open(SCHEMA).context(scratch::FAULT)?,
            tail: Tail::from_start(&kafka.dead_topic),
            depth,
        })
    }

    pub async fn read(kafka: &Kafka, depth: Depth) -> Result<Self> {
        let mut index = Self::new(kafka, depth)?;
        index.catch_up(kafka).await?;
        Ok(index)
    }

    pub async fn catch_up(&mut self, kafka: &Kafka) -> Result<()> {
        if self.tail.is_outdated(kafka).await? {
            *self = Self::new(kafka, self.depth)?;
        }
        let Self { file, tail, depth } = self;
        let depth = *depth;
        tail.catch_up(kafka, move |record, position| {
            apply(file, depth, record, position).context(scratch::FAULT)
        })
        .await
    }

    /// Unreadable records count under `None`.
    pub fn count_by_sink(&self) -> Result<HashMap<Option<String>, usize>> {
        let mut query = self
            .file
            .prepare_cached("SELECT sink, count(*) FROM letters GROUP BY sink")?;
        let counts =
            query.query_map([], |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as usize)))?;
        Ok(counts.collect::<Result<_, _>>()?)
    }

    pub fn count(&self, selection: &Selection) -> Result<usize> {
        let (filter, values) = filter_of(selection);
        let query = format!("SELECT count(*) FROM letters {filter}");
        Ok(self
            .file
            .query_row(&query, params_from_iter(values), |row| row.get::<_, i64>(0))?
            as usize)
    }

    pub fn find(
        &self,
        selection: &Selection,
        order: Order,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let (filter, values) = filter_of(selection);
        let order = match order {
            Order::NewestFirst => "time DESC",
            Order::AsRecords => "topic, partition, offset, time",
        };
        let [skip, limit] = [skip, limit].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        let mut query = self.file.prepare(&format!(
            "SELECT row FROM letters {filter} ORDER BY {order} LIMIT {limit} OFFSET {skip}"
        ))?;
        Ok(query
            .query_map(params_from_iter(values), |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// Visits the selected letters and the others of their lanes, in the order of their records.
    pub fn visit_lanes(
        &self,
        selection: &Selection,
        cutoff: Cutoff,
        mut visit: impl FnMut(Neighbour) -> Result<()>,
    ) -> Result<()> {
        let (filter, values) = filter_of(selection);
        let is_early = match cutoff {
            Cutoff::Refused(time) => format!("time <= {}", time.timestamp_micros()),
            Cutoff::Stood(time) => format!("first_time <= {}", time.timestamp_micros()),
        };
        let mut query = self.file.prepare(&format!(
            "WITH selected AS MATERIALIZED (SELECT row, lane FROM (SELECT * FROM letters {filter}) WHERE {is_early})
             SELECT id, sink, lane, recipient, row IN (SELECT row FROM selected) AS is_selected FROM letters
             WHERE is_selected OR lane IN (SELECT lane FROM selected)
             ORDER BY topic, partition, offset, time"
        ))?;
        let mut rows = query.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            visit(Neighbour {
                id: row.get(0)?,
                sink: row.get(1)?,
                lane: row.get(2)?,
                recipient: row.get(3)?,
                is_selected: row.get(4)?,
            })?;
        }
        Ok(())
    }

    /// How many of the selected letters stood at that time, and have been refused again since.
    pub fn count_refused_again(&self, selection: &Selection, since: DateTime<Utc>) -> Result<u64> {
        let (filter, values) = filter_of(selection);
        let since = since.timestamp_micros();
        let query = format!(
            "SELECT count(*) FROM (SELECT * FROM letters {filter}) WHERE first_time <= {since} AND time > {since}"
        );
        let count: i64 = self
            .file
            .query_row(&query, params_from_iter(values), |row| row.get(0))?;
        Ok(count as u64)
    }

    /// When the latest letter was refused, by the clock of whoever wrote it.
    pub fn newest_time(&self) -> Result<DateTime<Utc>> {
        let query = "SELECT coalesce(max(time), 0) FROM letters";
        let micros = self.file.query_row(query, [], |row| row.get(0))?;
        Ok(DateTime::from_timestamp_micros(micros).unwrap_or_default())
    }

    pub fn summary(&self, row: i64) -> Result<DeadLetter<Omitted>> {
        DeadLetter::parse(&self.text(row)?)
    }

    /// With its record, even if that lies in pieces.
    pub fn letter(&self, row: i64) -> Result<DeadLetter> {
        let mut letter: DeadLetter = DeadLetter::parse(&self.text(row)?)?;
        if letter.pieces.is_none() {
            return Ok(letter);
        }
        let mut query = self
            .file
            .prepare_cached("SELECT value FROM pieces WHERE key = ?")?;
        let pieces = letter
            .piece_keys()
            .map(|key| query.query_row([key], |row| row.get(0)).optional());
        let pieces: Option<Vec<Vec<u8>>> = pieces.collect::<Result<_, _>>()?;
        match pieces.and_then(|pieces| serde_json::from_slice(&pieces.concat()).ok()) {
            Some(record) => letter.record = record,
            // It is listed all the same, so that it can be dropped.
            None => letter.cause += "; a piece of its copy is missing, so read it at its position",
        }
        Ok(letter)
    }

    pub fn letter_with_id(&self, id: &str) -> Result<Option<DeadLetter>> {
        let row = self
            .file
            .query_row("SELECT row FROM letters WHERE id = ?", [id], |row| {
                row.get(0)
            });
        row.optional()?.map(|row| self.letter(row)).transpose()
    }

    /// The partitions that hold the record of some [`Marker`], or once did.
    pub fn marked_partitions(&self) -> Result<Vec<Partition>> {
        let mut query = self
            .file
            .prepare_cached("SELECT DISTINCT topic, partition FROM markers")?;
        let partitions = query.query_map([], |row| {
            Ok(Partition {
                topic: row.get(0)?,
                number: row.get(1)?,
            })
        })?;
        Ok(partitions.collect::<Result<_, _>>()?)
    }

    /// The ids of some of the letters that have a marker, and whose record lay before this offset.
    pub fn marked_before(&self, partition: &Partition, offset: i64) -> Result<Vec<String>> {
        let mut query = self.file.prepare_cached(
            "SELECT id FROM markers WHERE topic = ? AND partition = ? AND offset < ? LIMIT 10000",
        )?;
        let place = params![partition.topic, partition.number, offset];
        let ids = query.query_map(place, |row| row.get(0))?;
        Ok(ids.collect::<Result<_, _>>()?)
    }

    /// The keys of the pieces that no letter names, or ever will. A letter that cannot be read may name any.
    pub fn stray_pieces(&self) -> Result<Vec<String>> {
        let old = (Utc::now() - SharedCopies::OLD).timestamp_millis();
        let mut query = self.file.prepare_cached(
            "SELECT key FROM pieces WHERE time < ? AND NOT EXISTS (SELECT 1 FROM unread)
             AND NOT EXISTS (SELECT 1 FROM letters WHERE pieces_id = pieces.id)",
        )?;
        Ok(query
            .query_map([old], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    fn text(&self, row: i64) -> Result<Vec<u8>> {
        let mut query = self
            .file
            .prepare_cached("SELECT value FROM texts WHERE row = ?")?;
        Ok(query.query_row([row], |row| row.get(0))?)
    }
}

/// Takes the topic's next record.
fn apply(
    file: &mut Connection,
    depth: Depth,
    record: &Record,
    position: &Position,
) -> rusqlite::Result<()> {
    let run = |statement: &str, values: &[&dyn rusqlite::ToSql]| {
        file.prepare_cached(statement)?.execute(values).map(drop)
    };
    let key = String::from_utf8_lossy(record.key.unwrap_or_default());
    if is_piece_key(&key) {
        let time = position.timestamp.map(|time| time.timestamp_millis());
        return match record.value.filter(|_| depth == Depth::Records) {
            Some(value) => run(
                "INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?)",
                params![key, key.split('/').next(), time, value],
            ),
            None => run("DELETE FROM pieces WHERE key = ?", params![key]),
        };
    }
    if let Some(id) = Marker::letter_id(&key) {
        return apply_marker(file, id, record, position);
    }
    let letter = match record.value.map(DeadLetter::<KeyOnly>::parse).transpose() {
        Ok(letter) => letter,
        Err(error) => {
            tracing::warn!("passing over {position}: {error:#}");
            return run("INSERT OR IGNORE INTO unread VALUES (?)", params![key]);
        }
    };
    let first_time = remove_letter(file, &key)?;
    let Some(letter) = letter else { return Ok(()) };
    let mut marker = file.prepare_cached("SELECT 1 FROM markers WHERE id = ?")?;
    if letter.delivery.is_none() && marker.exists([&key])? {
        return Ok(());
    }

    let refused = letter.delivery.as_ref();
    run(
        "INSERT INTO letters VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            key,
            refused.map(|refused| &refused.sink),
            refused.map(|refused| &refused.route),
            letter.time.timestamp_micros(),
            letter.cause.to_lowercase(),
            &*letter.position.topic,
            letter.position.partition,
            letter.position.offset,
            letter
                .pieces
                .map(|_| letter.copy.as_ref().unwrap_or(&letter.id)),
            refused.map(|refused| &refused.event.id),
            refused.and_then(|refused| refused.case.as_ref()),
            refused.and_then(|refused| refused.subject.as_ref()),
            letter.lane().map(u64::cast_signed),
            refused.and_then(|refused| refused.recipient.as_ref()),
            first_time.unwrap_or(letter.time.timestamp_micros()),
        ],
    )?;
    if depth == Depth::Records {
        run(
            "INSERT INTO texts VALUES (last_insert_rowid(), ?)",
            params![record.value],
        )?;
    }
    Ok(())
}

fn apply_marker(
    file: &Connection,
    id: &str,
    record: &Record,
    position: &Position,
) -> rusqlite::Result<()> {
    match record.value.map(Marker::parse) {
        Some(Ok(Marker { position, .. })) => {
            let values = params![id, position.topic, position.partition, position.offset];
            file.prepare_cached("INSERT OR REPLACE INTO markers VALUES (?, ?, ?, ?)")?
                .execute(values)?;
            remove_letter(file, id)?;
        }
        Some(Err(error)) => tracing::warn!("passing over {position}: {error:#}"),
        None => {
            file.prepare_cached("DELETE FROM markers WHERE id = ?")?
                .execute([id])?;
        }
    }
    Ok(())
}

/// Gives the time of the first of the letters with this id that have followed each other, if one stood.
fn remove_letter(file: &Connection, id: &str) -> rusqlite::Result<Option<i64>> {
    let mut find = file.prepare_cached("SELECT row, first_time FROM letters WHERE id = ?")?;
    let found = find.query_row([id], |row| <(i64, i64)>::try_from(row));
    let Some((row, first_time)) = found.optional()? else {
        return Ok(None);
    };
    for statement in [
        "DELETE FROM letters WHERE row = ?",
        "DELETE FROM texts WHERE row = ?",
    ] {
        file.prepare_cached(statement)?.execute([row])?;
    }
    Ok(Some(first_time))
}

/// A `WHERE` clause and its values.
fn filter_of(selection: &Selection) -> (String, Vec<Value>) {
    let micros = |time: DateTime<Utc>| Value::from(time.timestamp_micros());
    let sinks = selection.sink.iter().chain(&selection.other_sink_names);
    let sinks = Vec::from_iter(sinks.cloned());
    where_clause([
        ("sink IN (SELECT value FROM json_each(?))", any_of(&sinks)),
        ("route = ?", exactly(&selection.route)),
        ("event = ?", exactly(&selection.event)),
        ("case_name = ?", exactly(&selection.case)),
        ("subject = ?", exactly(&selection.subject)),
        ("time >= ?", selection.since.map(micros)),
        ("time < ?", selection.until.map(micros)),
        ("instr(cause, ?)", in_lower_case(&selection.cause)),
        (
            "row IN (SELECT row FROM json_each(?) AS start JOIN letters
                ON start.value != '' AND letters.id >= start.value AND letters.id < start.value || '~')",
            any_of(&selection.ids),
        ),
    ])
}
