//! The letters that a job is to handle, in order. It lists only their ids, in a scratch file.

use anyhow::{Context, Result};
use eventfan_engine::{Sinks, scratch};
use rusqlite::{Connection, named_params, params};

use super::index::{Cutoff, DeadIndex, Neighbour};
use super::selection::Selection;

/// An obstacle is the first letter of its lane that is not selected. A letter with no recipient has '' for one.
const SCHEMA: &str = "
    CREATE TABLE entries (place INTEGER PRIMARY KEY, sink TEXT, id TEXT, obstacle TEXT);
    CREATE INDEX by_sink ON entries (sink, place);
    CREATE TABLE obstacles (sink TEXT, lane INT, recipient TEXT, id TEXT, PRIMARY KEY (sink, lane, recipient));";

/// Each recipient has an order of their own, which a delivery that is yet to be split is part of.
const ADD_ENTRY: &str = "
    INSERT INTO entries VALUES (NULL, :sink, :id, (
        SELECT id FROM obstacles WHERE sink = :sink AND lane = :lane
        AND (recipient IN (:recipient, '') OR :recipient = '') ORDER BY rowid
    ))";

/// Stands for the sink of an unreadable record.
pub const NO_SINK: &str = "";

/// It knows a sink by its id, so a renamed sink's letters are in one order.
pub struct Worklist(Connection);

pub struct Entry {
    pub place: i64,
    pub id: String,
    /// The id of a letter that this one would overtake: it is earlier, has the same key, and is not selected.
    pub obstacle: Option<String>,
}

impl Worklist {
    /// A letter that is too late for the cutoff is no entry, but can be an obstacle.
    pub fn new(
        index: &DeadIndex,
        selection: &Selection,
        cutoff: Cutoff,
        sinks: &Sinks,
    ) -> Result<Self> {
        let list = Self(scratch::open(SCHEMA).context(scratch::FAULT)?);
        let selection = selection.clone().under_all_names(sinks);
        index.visit_lanes(&selection, cutoff, |letter| list.add(&letter, sinks))?;
        Ok(list)
    }

    fn add(&self, letter: &Neighbour, sinks: &Sinks) -> Result<()> {
        let name = letter.sink.as_deref().unwrap_or(NO_SINK);
        let client = sinks.named(name).ok();
        let is_ordered = client.is_some_and(|client| client.traits.ordered);
        let statement = match letter.is_selected {
            true => ADD_ENTRY,
            false => "INSERT OR IGNORE INTO obstacles VALUES (:sink, :lane, :recipient, :id)",
        };
        self.0.prepare_cached(statement)?.execute(named_params! {
            ":sink": client.map_or(name, |client| &client.id),
            ":lane": letter.lane.filter(|_| is_ordered),
            ":recipient": letter.recipient.as_deref().unwrap_or_default(),
            ":id": letter.id,
        })?;
        Ok(())
    }

    /// How many entries it has, and how many of them have an obstacle.
    pub fn counts(&self) -> Result<(u64, u64)> {
        let query = "SELECT count(*), count(obstacle) FROM entries";
        let (all, held): (i64, i64) = self.0.query_row(query, [], |row| row.try_into())?;
        Ok((all as u64, held as u64))
    }

    pub fn sinks(&self) -> Result<Vec<String>> {
        let mut query = self
            .0
            .prepare("SELECT DISTINCT sink FROM entries ORDER BY sink")?;
        let sinks = query.query_map([], |row| row.get(0))?;
        Ok(sinks.collect::<Result<_, _>>()?)
    }

    /// A sink's next entries after this place. The first entry of all has place 1.
    pub fn after(&self, sink: &str, place: i64) -> Result<Vec<Entry>> {
        let mut query = self.0.prepare_cached(
            "SELECT place, id, obstacle FROM entries WHERE sink = ? AND place > ? ORDER BY place LIMIT 1000",
        )?;
        let entries = query.query_map(params![sink, place], |row| {
            Ok(Entry {
                place: row.get(0)?,
                id: row.get(1)?,
                obstacle: row.get(2)?,
            })
        })?;
        Ok(entries.collect::<Result<_, _>>()?)
    }
}
