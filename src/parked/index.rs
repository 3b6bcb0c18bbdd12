//! What is parked in the whole deployment, in a scratch file.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use eventfan_engine::{Name, Offsets, Original, Parked, RowKey, Sinks, scratch};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Params, params, params_from_iter};

use super::filter::Filter;
use super::shown::Shown;
use crate::conditions::{any_of, exactly, in_lower_case, where_clause};
use crate::kafka::{Kafka, Tail};

/// `texts` has the topic's deliveries and orders. They lie apart from `deliveries`, so that a filter scans little.
const SCHEMA: &str = "
    PRAGMA cache_size = -16384;
    CREATE TABLE deliveries (
        row INTEGER PRIMARY KEY, key TEXT UNIQUE, id TEXT, sink TEXT, route TEXT,
        event TEXT, case_name TEXT, subject TEXT, cause TEXT, topic TEXT, partition INT, offset INT, rank INT
    );
    CREATE INDEX in_order ON deliveries (sink, topic, partition, offset, rank, id);
    CREATE INDEX by_id ON deliveries (id);
    CREATE INDEX by_event ON deliveries (event);
    CREATE TABLE texts (key TEXT PRIMARY KEY, value BLOB);
    CREATE TABLE pieces (copy TEXT, number INT, count INT, value BLOB, PRIMARY KEY (copy, number));";

/// By sink, and then as their records lie in the input topics.
const IN_ORDER: &str = "ORDER BY sink, topic, partition, offset, rank, id";

/// It knows a delivery by the number of its row, until it next catches up.
///
/// The topic knows a sink by its id, which a renamed sink keeps. Filters and answers have today's names.
pub struct ParkedIndex {
    file: Connection,
    tail: Tail,
    only_sink: Option<String>,
    sinks: Sinks,
}

impl ParkedIndex {
    /// An empty index, of one sink or of all.
    pub fn new(kafka: &Kafka, only_sink: Option<String>) -> Result<Self> {
        Ok(Self {
            file: scratch::open(SCHEMA).context(scratch::FAULT)?,
            tail: Tail::from_start(&kafka.parked_topic),
            only_sink,
            sinks: Sinks::default(),
        })
    }

    pub async fn catch_up(&mut self, kafka: &Kafka, sinks: Sinks) -> Result<()> {
        if self.tail.is_outdated(kafka).await? {
            *self = Self::new(kafka, self.only_sink.clone())?;
        }
        self.sinks = sinks;
        let only_sink = self.only_sink.as_ref().map(|name| self.id_of(name));
        let Self { file, tail, .. } = self;
        let is_wanted = |key: &RowKey| only_sink.as_ref().is_none_or(|sink| sink == key.sink);
        tail.catch_up(kafka, move |record, _| {
            let Some(key) = record.key.and_then(RowKey::parse).filter(is_wanted) else {
                return Ok(());
            };
            apply(file, key, record.value)
                .with_context(|| format!("the row {key} of the topic {}", record.topic))
        })
        .await
    }

    pub fn count_by_sink(&self) -> Result<BTreeMap<String, usize>> {
        let mut query = self
            .file
            .prepare_cached("SELECT sink, count(*) FROM deliveries GROUP BY sink")?;
        let counts = query.query_map([], |row| {
            Ok((self.name_of(row.get(0)?), row.get::<_, i64>(1)? as usize))
        })?;
        Ok(counts.collect::<Result<_, _>>()?)
    }

    pub fn count(&self, filter: &Filter) -> Result<usize> {
        let (clause, values) = self.clause_of(filter);
        let query = format!("SELECT count(*) FROM deliveries {clause}");
        let count: i64 = self
            .file
            .query_row(&query, params_from_iter(values), |row| row.get(0))?;
        Ok(count as usize)
    }

    /// A sink's deliveries of the records before these offsets.
    pub fn count_before(&self, sink_id: &str, ends: &Offsets) -> Result<usize> {
        let mut query = self.file.prepare("SELECT count(*) FROM deliveries WHERE sink = ? AND topic = ? AND partition = ? AND offset < ?")?;
        let mut count = 0;
        for (partition, end) in ends {
            let values = params![sink_id, &*partition.topic, partition.number, end];
            count += query.query_row(values, |row| row.get::<_, i64>(0))? as usize;
        }
        Ok(count)
    }

    pub fn find(&self, filter: &Filter, skip: usize, limit: usize) -> Result<Vec<i64>> {
        let (clause, values) = self.clause_of(filter);
        let [skip, limit] = [skip, limit].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        self.rows(
            &format!("{clause} {IN_ORDER} LIMIT {limit} OFFSET {skip}"),
            params_from_iter(values),
        )
    }

    pub fn find_all(&self, filter: &Filter) -> Result<Vec<i64>> {
        self.find(filter, 0, usize::MAX)
    }

    /// There are several if an event was sent again, and its repeat was not suppressed.
    pub fn with_id(&self, id: &str) -> Result<Vec<i64>> {
        self.rows(&format!("WHERE id = ? {IN_ORDER}"), [id])
    }

    /// The deliveries of all events with these ids, from any source.
    pub fn of_events(&self, ids: &[String]) -> Result<Vec<i64>> {
        let clause = format!("WHERE event IN (SELECT value FROM json_each(?)) {IN_ORDER}");
        self.rows(&clause, [any_of(ids)])
    }

    pub fn parked(&self, row: i64) -> Result<Parked> {
        let mut query = self
            .file
            .prepare_cached("SELECT value FROM deliveries JOIN texts USING (key) WHERE row = ?")?;
        let text: Vec<u8> = query.query_row([row], |row| row.get(0))?;
        Parked::parse(&text)
    }

    /// Without its record.
    pub fn summary(&self, row: i64) -> Result<Shown> {
        let parked = self.parked(row)?;
        let mut query = self
            .file
            .prepare_cached("SELECT value FROM texts WHERE key = ?")?;
        let key = parked.key(Name::Order(parked.slip.mark));
        let order: Option<Vec<u8>> = query.query_row([key], |row| row.get(0)).optional()?;
        let order = order.as_deref().map(serde_json::from_slice).transpose()?;
        let mut shown = Shown::new(parked, order);
        shown.delivery.sink = self.name_of(shown.delivery.sink);
        Ok(shown)
    }

    /// With its record. That is empty if the delivery is just ending, and a worker has begun to clear it.
    pub fn whole(&self, row: i64) -> Result<Shown> {
        let record = self.record_of(&self.parked(row)?)?;
        Ok(Shown {
            record: Some(record.unwrap_or_default()),
            ..self.summary(row)?
        })
    }

    fn record_of(&self, parked: &Parked) -> Result<Option<Original>> {
        let mut query = self
            .file
            .prepare_cached("SELECT count, value FROM pieces WHERE copy = ? ORDER BY number")?;
        let copy = parked.key(whole_copy(parked.copy));
        let pieces = query.query_map([copy], |row| <(i64, Vec<u8>)>::try_from(row))?;
        let (counts, pieces): (Vec<_>, Vec<_>) = pieces.collect::<Result<_, _>>()?;
        if counts.first() != Some(&(pieces.len() as i64)) {
            return Ok(None);
        }
        serde_json::from_slice(&pieces.concat()).context("the copy of a parked event is damaged")
    }

    fn clause_of(&self, filter: &Filter) -> (String, Vec<Value>) {
        where_clause([
            ("sink = ?", filter.sink.as_ref().map(|name| self.id_of(name).into())),
            ("route = ?", exactly(&filter.route)),
            ("event = ?", exactly(&filter.event)),
            ("case_name = ?", exactly(&filter.case)),
            ("subject = ?", exactly(&filter.subject)),
            ("instr(cause, ?)", in_lower_case(&filter.cause)),
            (
                "row IN (SELECT row FROM json_each(?) AS start JOIN deliveries
                    ON start.value != '' AND deliveries.id >= start.value AND deliveries.id < start.value || '~')",
                any_of(&filter.ids),
            ),
        ])
    }

    fn id_of(&self, name: &str) -> String {
        self.sinks.named(name).map_or(name, |sink| &sink.id).into()
    }

    fn name_of(&self, id: String) -> String {
        self.sinks.named(&id).map_or(id, |sink| sink.name.clone())
    }

    fn rows(&self, clause: &str, values: impl Params) -> Result<Vec<i64>> {
        let mut query = self
            .file
            .prepare(&format!("SELECT row FROM deliveries {clause}"))?;
        let rows = query.query_map(values, |row| row.get(0))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// Takes the topic's next record. With no value, it is a tombstone.
fn apply(file: &mut Connection, key: RowKey, value: Option<&[u8]>) -> Result<()> {
    let run = |statement: &str, values: &[&dyn rusqlite::ToSql]| {
        let changed = file
            .prepare_cached(statement)
            .and_then(|mut statement| statement.execute(values));
        changed.map(drop).context(scratch::FAULT)
    };
    if let Name::Piece {
        copy,
        number,
        count,
    } = key.name
    {
        let copy = RowKey {
            name: whole_copy(copy),
            ..key
        }
        .to_string();
        return match value {
            Some(value) => run(
                "INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?)",
                params![copy, number as i64, count as i64, value],
            ),
            None => run(
                "DELETE FROM pieces WHERE copy = ? AND number = ?",
                params![copy, number as i64],
            ),
        };
    }

    let text_key = key.to_string();
    let Some(value) = value else {
        run("DELETE FROM deliveries WHERE key = ?", params![text_key])?;
        return run("DELETE FROM texts WHERE key = ?", params![text_key]);
    };
    run(
        "INSERT OR REPLACE INTO texts VALUES (?, ?)",
        params![text_key, value],
    )?;
    if matches!(key.name, Name::Order(_)) {
        return Ok(());
    }
    let parked = Parked::parse(value)?;
    run(
        "INSERT OR REPLACE INTO deliveries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            text_key,
            parked.id,
            key.sink,
            parked.delivery.route,
            parked.delivery.event.id,
            parked.delivery.case,
            parked.delivery.subject,
            parked.reason().to_lowercase(),
            key.topic,
            key.partition,
            key.offset,
            parked.slip.rank as i64,
        ],
    )
}

/// The name under which all pieces of a copy are kept. A delivery knows its copy, but not how many pieces that has.
fn whole_copy(copy: u64) -> Name {
    Name::Piece {
        copy,
        number: 0,
        count: 0,
    }
}
