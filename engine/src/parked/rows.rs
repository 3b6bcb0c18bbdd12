//! The rows of a parked delivery, format 1. Each is JSON, and each change goes to the lot and to Kafka alike.

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_decode::Record;
use serde::{Deserialize, Serialize};

use super::keys::{Name, RowKey};
use crate::dead::{DeadLetter, Omitted, Original, PIECE_BYTES, Refused};
use crate::scheduler::{Lot, Slip};

pub const VERSION: u32 = 1;

/// A delivery that waits for its next attempt, or behind one that does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parked {
    pub version: u32,
    /// The delivery's id.
    pub id: String,
    /// When it was first parked.
    pub since: DateTime<Utc>,
    /// Why its last attempt failed, if it has had one.
    pub cause: Option<String>,
    pub delivery: Refused,
    pub position: Position,
    /// Names the pieces that hold its record, as a dead letter would.
    pub copy: u64,
    pub slip: Slip,
}

/// What an operator wants done with a parked delivery. Whoever holds its partition does it, and clears this row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub version: u32,
    pub kind: OrderKind,
    pub actor: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderKind {
    Retry,
    GiveUp,
}

/// A change that Kafka has yet to get. With no value, it is a tombstone.
pub struct Write {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

impl Parked {
    pub fn parse(value: &[u8]) -> Result<Self> {
        let row: Self = serde_json::from_slice(value)
            .context("it is not a parked delivery that this eventfan can read")?;
        ensure!(
            row.version <= VERSION,
            "it has format {}, which needs a later eventfan",
            row.version
        );
        Ok(row)
    }

    /// The row of a job that is in the lot.
    pub fn read(lot: &Lot, offset: i64, mark: u64) -> Result<Self> {
        let row = lot.row(offset, &Name::Delivery(mark).to_string())?;
        Self::parse(&row.context("a parked delivery has no row")?)
    }

    /// The cause of its dead letter, if it is ended for this reason with no further attempt.
    pub fn cause_of_end(&self, why: &str) -> String {
        format!(
            "{why}; {}",
            self.cause.as_deref().unwrap_or("it was never tried")
        )
    }

    /// Why it waits.
    pub fn reason(&self) -> &str {
        self.cause
            .as_deref()
            .unwrap_or("not tried yet; it waits for its turn on its key")
    }

    /// When it is next tried. One that has not been tried goes when those before it have ended.
    pub fn due(&self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.slip.due_ms).filter(|_| self.cause.is_some())
    }

    /// The dead letter that it would be, refused at this time.
    pub fn as_letter(&self, time: DateTime<Utc>, cause: &str) -> DeadLetter<Omitted> {
        DeadLetter::refused(
            self.id.clone(),
            time,
            self.position.clone(),
            self.delivery.clone(),
            cause,
        )
    }

    pub fn key(&self, name: Name) -> String {
        RowKey::new(&self.delivery.sink, &self.position, name).to_string()
    }

    pub fn order(&self, kind: OrderKind, actor: &str) -> Write {
        let order = Order {
            version: VERSION,
            kind,
            actor: actor.into(),
        };
        Write {
            key: self.key(Name::Order(self.slip.mark)),
            value: Some(to_json(&order)),
        }
    }
}

/// Writes a delivery's row, and before it the copy of its record unless the lot has that already.
pub fn park(lot: &mut Lot, row: &Parked, record: &Record) -> Result<Vec<Write>> {
    let mut rows = Vec::new();
    if piece_names(lot, row)?.is_none() {
        let copy = to_json(&Original::of(record));
        let pieces = copy.chunks(PIECE_BYTES);
        let count = pieces.len();
        for (number, piece) in pieces.enumerate() {
            rows.push((
                Name::Piece {
                    copy: row.copy,
                    number,
                    count,
                },
                piece.to_vec(),
            ));
        }
    }
    rows.push((Name::Delivery(row.slip.mark), to_json(row)));

    let mut writes = Vec::new();
    for (name, value) in rows {
        lot.set_row(row.position.offset, &name.to_string(), Some(&value))?;
        writes.push(Write {
            key: row.key(name),
            value: Some(value),
        });
    }
    Ok(writes)
}

/// A delivery's record. A worker clears that only when all its deliveries have ended, so `None` says that this one has.
pub fn copy_of(lot: &Lot, row: &Parked) -> Result<Option<Original>> {
    let Some(names) = piece_names(lot, row)? else {
        return Ok(None);
    };
    let mut copy = Vec::new();
    for name in names {
        copy.extend(lot.row(row.position.offset, &name)?.unwrap_or_default());
    }
    Ok(Some(
        serde_json::from_slice(&copy).context("the copy of a parked event is damaged")?,
    ))
}

/// Clears a delivery's row, and with the last of a record's its copies.
pub fn clear(lot: &mut Lot, row: &Parked) -> Result<Vec<Write>> {
    let offset = row.position.offset;
    let mut names = vec![Name::Delivery(row.slip.mark)];
    lot.set_row(offset, &names[0].to_string(), None)?;
    if lot.row_names(offset, Name::DELIVERIES, 1)?.is_empty() {
        for piece in lot.row_names(offset, Name::PIECES, u32::MAX)? {
            lot.set_row(offset, &piece, None)?;
            names.extend(Name::parse(&piece));
        }
        lot.close_if_empty()?;
    }
    let tombstone = |name| Write {
        key: row.key(name),
        value: None,
    };
    Ok(names.into_iter().map(tombstone).collect())
}

/// `None` unless the lot has every piece.
fn piece_names(lot: &Lot, row: &Parked) -> Result<Option<Vec<String>>> {
    let names = lot.row_names(row.position.offset, &Name::pieces_of(row.copy), u32::MAX)?;
    let first = names.first().and_then(|name| Name::parse(name));
    let is_whole = matches!(first, Some(Name::Piece { count, .. }) if count == names.len());
    Ok(is_whole.then_some(names))
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a row is always JSON")
}
