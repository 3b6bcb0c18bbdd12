//! Writes entries into the tables of `schema.sql`.

use std::fmt::Write;

use chrono::{DateTime, Utc};
use eventfan_core::store::Entry;
use eventfan_json as json;
use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};
use sha2::{Digest, Sha256};

use crate::analyzer::Analyzer;

/// As many as fit in 64 bits up to the year 10000. More entries at one time take the places that follow.
const PLACES_PER_MICROSECOND: i64 = 32;

/// The lowest place that an entry of this time can have.
pub fn first_place(time: DateTime<Utc>) -> i64 {
    time.timestamp_micros()
        .saturating_mul(PLACES_PER_MICROSECOND)
}

/// Exact terms as words that the full-text index neither splits nor folds.
#[derive(Default)]
pub struct Tokens(pub String);

impl Tokens {
    pub fn push(&mut self, term: &str) {
        let hash = u64::from_be_bytes(
            *Sha256::digest(term)
                .first_chunk()
                .expect("SHA-256 has 32 bytes"),
        );
        write!(self.0, "{hash:x} ").expect("a string takes any text");
    }

    /// A type goes by its number, which no member of an event can imitate.
    pub fn push_type(&mut self, id: i64) {
        write!(self.0, "t{id} ").expect("a string takes any text");
    }
}

pub fn append(db: &mut Connection, entries: &[Entry]) -> Result<()> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let stored = Utc::now().timestamp_millis();
    let mut added = Vec::with_capacity(entries.len());
    for entry in entries {
        if !db
            .prepare_cached("SELECT 1 FROM entries WHERE key = ?")?
            .exists([entry.key])?
        {
            let place = free_place(&db, first_place(entry.time))?;
            let ty = type_id(&db, entry.event.ty())?;
            let values = params![place, entry.key, entry.time.timestamp_millis(), stored, ty];
            db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?)")?
                .execute(values)?;
            added.push((place, ty, entry));
        }
    }
    // The full-text index starts a new segment whenever a place is lower than the last.
    added.sort_unstable_by_key(|(place, ..)| *place);
    let mut analyzer = Analyzer::default();
    let mut terms = Vec::new();
    let mut tokens = Tokens::default();
    for (place, ty, entry) in added {
        let position = entry.position.as_ref().map(ToString::to_string);
        let values = params![
            place,
            entry.case.as_deref(),
            entry.is_activity,
            position,
            entry.event.json()
        ];
        db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?
            .execute(values)?;
        tokens.0.clear();
        tokens.push_type(ty);
        terms.clear();
        let words = analyzer.analyze(entry, &mut terms, None);
        for term in json::tokens(str::from_utf8(&terms)?).filter(|token| token.starts_with('"')) {
            tokens.push(&json::text_of(term));
        }
        db.prepare_cached("INSERT INTO finder (rowid, words, terms) VALUES (?, ?, ?)")?
            .execute(params![place, &*words, tokens.0])?;
    }
    db.commit()
}

/// `first`, or the end of the run of taken places that begins there, found in a logarithmic number of steps.
fn free_place(db: &Connection, first: i64) -> Result<i64> {
    let mut lookup = db.prepare_cached("SELECT 1 FROM entries WHERE place = ?")?;
    let mut taken = first;
    let mut free = first;
    while lookup.exists([free])? {
        taken = free;
        free = free + (free - first) + 1;
    }
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        if lookup.exists([middle])? {
            taken = middle;
        } else {
            free = middle;
        }
    }
    Ok(free)
}

fn type_id(db: &Connection, name: &str) -> Result<i64> {
    let known = db
        .prepare_cached("SELECT id FROM types WHERE name = ?")?
        .query_row([name], |row| row.get(0));
    known.optional()?.map_or_else(
        || {
            db.prepare_cached("INSERT INTO types (name) VALUES (?)")?
                .insert([name])
        },
        Ok,
    )
}
