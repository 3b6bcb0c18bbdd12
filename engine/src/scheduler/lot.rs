//! The parked jobs of one sink and partition, in a scratch file: their order, when each is due, and their rows.
//!
//! Kafka has the truth, and this is rebuilt from it at each assignment.

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use serde::{Deserialize, Serialize};

use super::job::Place;
use super::tries::Tries;
use crate::scratch;

/// A slip is `gated` until every record up to its own is finished, since one that is read again after a crash may come
/// before it. Then it is `behind` the others of its lane, `next`, and `out` while the scheduler has its job in memory.
/// It is `ended`, and in no lane, until its rows are cleared.
const SCHEMA: &str = "
    CREATE TABLE slips (
        offset INT, mark INT, rank INT, lane INT, due INT, tries TEXT, is_retry INT, stage TEXT,
        PRIMARY KEY (offset, mark)
    ) WITHOUT ROWID;
    CREATE INDEX queue ON slips (is_retry, due) WHERE stage = 'next';
    CREATE TABLE rows (offset INT, name TEXT, value BLOB, UNIQUE (offset, name));";
/// It is made once a lot has been rebuilt. Keys come in no order, so filling it slip by slip would outrun the cache.
const LANES: &str = "CREATE INDEX lanes ON slips (lane, offset, rank) WHERE lane IS NOT NULL";
const SLIP: &str = "SELECT offset, mark, rank, lane, due, tries, stage FROM slips";

/// About this many slips pass the gate at a time, so that a takeover holds up no call for long.
const OPENED_AT_ONCE: usize = 500;

/// What the scheduler knows of a parked job.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Slip {
    pub offset: i64,
    pub mark: u64,
    pub rank: u64,
    pub key: Option<u64>,
    /// In milliseconds since 1970.
    pub due_ms: i64,
    pub tries: Tries,
}

#[derive(Default)]
pub struct Lot {
    /// Opened by the first job that is parked, and closed by the last row that goes.
    file: Option<Connection>,
    /// Whether that has the index [`LANES`].
    has_lanes: bool,
    len: usize,
    /// No slip has a higher offset.
    last_offset: i64,
    /// No gated slip has a lower offset.
    gated_from: Option<i64>,
    /// When the first of those that are `next` is due: among the untried, and among the retries.
    next_due_ms: [Option<i64>; 2],
}

/// The schedule.
impl Lot {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it may have a slip at this offset or a later one.
    pub(super) fn reaches(&self, offset: i64) -> bool {
        !self.is_empty() && self.last_offset >= offset
    }

    /// While the lot is rebuilt: puts a slip in the place of an earlier one, or takes that away.
    pub fn restore(&mut self, offset: i64, mark: u64, slip: Option<&Slip>) -> Result<()> {
        if offset <= self.last_offset && !self.is_empty() {
            self.remove(offset, mark)?;
        }
        slip.map_or(Ok(()), |slip| self.insert_gated(slip))
    }

    /// Adds a gated slip, unless its job is parked already.
    pub(super) fn add(&mut self, slip: &Slip) -> Result<()> {
        self.index_lanes()?;
        self.insert_gated(slip)
    }

    fn insert_gated(&mut self, slip: &Slip) -> Result<()> {
        let from = self.gated_from.unwrap_or(i64::MAX);
        self.gated_from = Some(from.min(slip.offset));
        self.insert(slip, "gated")
    }

    /// Adds the slip of a part, unless that is parked already. The job that it replaces has passed the gate for it.
    pub(super) fn add_part(&mut self, slip: &Slip) -> Result<()> {
        let order = |slip: &Slip| (slip.offset, slip.rank, slip.mark as i64);
        let first = self.first_of_lane(slip.key)?;
        let is_behind = first.is_some_and(|first| order(&first) < order(slip));
        self.insert(slip, if is_behind { "behind" } else { "next" })?;
        self.find_next_due()
    }

    /// Takes a slip out of its lane, and lets the next one go, with what that inherits.
    ///
    /// The slip stays for as long as its row. After a crash its job may be parked once more in that time, and a new slip
    /// would be left with no row.
    pub(super) fn end(&mut self, place: Place, inherited: Option<Tries>) -> Result<()> {
        self.run(
            "UPDATE slips SET stage = 'ended', lane = NULL WHERE offset = ? AND mark = ?",
            [place.offset, place.mark as i64],
        )?;
        if let Some(Slip { offset, mark, .. }) = self.first_of_lane(place.key)? {
            self.run(
                "UPDATE slips SET stage = iif(stage = 'behind', 'next', stage),
                    tries = coalesce(?3, tries), is_retry = is_retry OR ?3 IS NOT NULL
                 WHERE offset = ?1 AND mark = ?2",
                params![offset, mark as i64, inherited.as_ref().map(text_of)],
            )?;
        }
        self.find_next_due()
    }

    pub(super) fn remove(&mut self, offset: i64, mark: u64) -> Result<()> {
        self.len -= self.run(
            "DELETE FROM slips WHERE offset = ? AND mark = ?",
            [offset, mark as i64],
        )?;
        Ok(())
    }

    /// Whether some slip may be waiting to pass the gate, now that all records below `finished` are.
    pub(super) fn can_open(&self, finished: i64) -> bool {
        self.gated_from.is_some_and(|from| from < finished)
    }

    /// Lets some of the slips below `finished` pass the gate.
    pub(super) fn open_some(&mut self, finished: i64) -> Result<()> {
        let Some(from) = self.gated_from else {
            return Ok(());
        };
        let far = self.offset_from(from, OPENED_AT_ONCE)?;
        let until = far.map_or(finished, |far| finished.min(far + 1));
        self.open(from, until)?;
        self.gated_from = self.offset_from(until, 0)?;
        Ok(())
    }

    /// The log now ends here, so the slips from here on are of records that no sink will ever finish.
    pub fn open_beyond(&mut self, end: i64) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.open(end, i64::MAX)
    }

    fn index_lanes(&mut self) -> Result<()> {
        if !self.has_lanes {
            self.run(LANES, [])?;
            self.has_lanes = true;
        }
        Ok(())
    }

    fn open(&mut self, from: i64, until: i64) -> Result<()> {
        self.index_lanes()?;
        self.run(
            "UPDATE slips SET stage = iif(EXISTS (
                SELECT 1 FROM slips AS other WHERE other.lane = slips.lane
                AND (other.offset, other.rank, other.mark) < (slips.offset, slips.rank, slips.mark)
             ), 'behind', 'next')
             WHERE offset >= ? AND offset < ? AND stage = 'gated'",
            [from, until],
        )?;
        self.find_next_due()
    }

    pub(super) fn next_due_ms(&self, is_retry: bool) -> Option<i64> {
        self.next_due_ms[usize::from(is_retry)]
    }

    /// The slip that is due first. It is `out` until it is put back or has ended.
    pub(super) fn take_next(&mut self, is_retry: bool) -> Result<Option<Slip>> {
        let query = format!("{SLIP} WHERE stage = 'next' AND is_retry = ? ORDER BY due LIMIT 1");
        let next = self.find(&query, [is_retry], slip_of)?;
        if let Some(slip) = &next {
            self.update(slip, "out")?;
        }
        Ok(next)
    }

    /// Takes back a slip that was `out`, with its new time and tries.
    pub(super) fn put_back(&mut self, slip: &Slip) -> Result<()> {
        self.update(slip, "next")
    }

    pub(super) fn take_out(&mut self, slip: &Slip) -> Result<()> {
        self.update(slip, "out")
    }

    /// Makes due all that were `out`, whose jobs are no longer in memory.
    pub(super) fn put_all_back(&mut self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.run("UPDATE slips SET stage = 'next' WHERE stage = 'out'", [])?;
        // Their reports will count for nothing, so nobody would remove them.
        self.len -= self.run("DELETE FROM slips WHERE stage = 'ended'", [])?;
        self.find_next_due()
    }

    pub(super) fn set_due(&mut self, offset: i64, mark: u64, due_ms: i64) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.run(
            "UPDATE slips SET due = ? WHERE offset = ? AND mark = ?",
            params![due_ms, offset, mark as i64],
        )?;
        self.find_next_due()
    }

    /// A job's slip, and whether that is at rest: `behind` or `next`.
    pub(super) fn get(&self, offset: i64, mark: u64) -> Result<Option<(Slip, bool)>> {
        if offset > self.last_offset {
            return Ok(None);
        }
        self.find(
            &format!("{SLIP} WHERE offset = ? AND mark = ?"),
            params![offset, mark as i64],
            |row| {
                Ok((
                    slip_of(row)?,
                    matches!(row.get_ref(6)?.as_str()?, "behind" | "next"),
                ))
            },
        )
    }

    pub(super) fn first_of_lane(&self, key: Option<u64>) -> Result<Option<Slip>> {
        let Some(key) = key else {
            return Ok(None);
        };
        // It is asked for every delivery while anything is parked, so its text is not built each time.
        const QUERY: &str = "SELECT offset, mark, rank, lane, due, tries FROM slips WHERE lane = ? ORDER BY offset, rank, mark LIMIT 1";
        self.find(QUERY, [key as i64], slip_of)
    }

    pub(super) fn lane_reaches(&self, key: u64, offset: i64) -> Result<bool> {
        let query = "SELECT 1 FROM slips WHERE lane = ? AND offset >= ? LIMIT 1";
        Ok(self
            .find(query, [key as i64, offset], |_| Ok(()))?
            .is_some())
    }

    fn insert(&mut self, slip: &Slip, stage: &str) -> Result<()> {
        self.len += self.run(
            "INSERT OR IGNORE INTO slips VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                slip.offset,
                slip.mark as i64,
                slip.rank as i64,
                slip.key.map(|key| key as i64),
                slip.due_ms,
                text_of(&slip.tries),
                slip.tries.is_retry(),
                stage
            ],
        )?;
        self.last_offset = self.last_offset.max(slip.offset);
        Ok(())
    }

    fn update(&mut self, slip: &Slip, stage: &str) -> Result<()> {
        self.run(
            "UPDATE slips SET stage = ?, due = ?, tries = ?, is_retry = ? WHERE offset = ? AND mark = ?",
            params![stage, slip.due_ms, text_of(&slip.tries), slip.tries.is_retry(), slip.offset, slip.mark as i64],
        )?;
        self.find_next_due()
    }

    fn offset_from(&self, from: i64, skipped: usize) -> Result<Option<i64>> {
        let query = "SELECT offset FROM slips WHERE offset >= ? ORDER BY offset LIMIT 1 OFFSET ?";
        self.find(query, [from, skipped as i64], |row| row.get(0))
    }

    fn find_next_due(&mut self) -> Result<()> {
        let query =
            "SELECT due FROM slips WHERE stage = 'next' AND is_retry = ? ORDER BY due LIMIT 1";
        for is_retry in [false, true] {
            self.next_due_ms[usize::from(is_retry)] =
                self.find(query, [is_retry], |row| row.get(0))?;
        }
        Ok(())
    }
}

/// The rows, as Kafka has them. Those of one record share its offset.
impl Lot {
    /// `None` takes the row away.
    pub fn set_row(&mut self, offset: i64, name: &str, value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.run(
                "INSERT OR REPLACE INTO rows VALUES (?, ?, ?)",
                params![offset, name, value],
            )?,
            None => self.run(
                "DELETE FROM rows WHERE offset = ? AND name = ?",
                params![offset, name],
            )?,
        };
        Ok(())
    }

    pub fn row(&self, offset: i64, name: &str) -> Result<Option<Vec<u8>>> {
        let query = "SELECT value FROM rows WHERE offset = ? AND name = ?";
        self.find(query, params![offset, name], |row| row.get(0))
    }

    /// Up to `limit` names of a record's rows that start like this, in order.
    pub fn row_names(&self, offset: i64, prefix: &str, limit: u32) -> Result<Vec<String>> {
        self.all(
            "SELECT name FROM rows WHERE offset = ?1 AND name >= ?2 AND name < ?2 || '~' ORDER BY name LIMIT ?3",
            params![offset, prefix, limit],
            |row| row.get(0),
        )
    }

    /// The offsets and marks of up to `limit` slips, in order, from after this one.
    pub fn slips_after(&self, (offset, mark): (i64, u64), limit: u32) -> Result<Vec<(i64, u64)>> {
        self.all(
            "SELECT offset, mark FROM slips WHERE (offset, mark) > (?, ?) ORDER BY offset, mark LIMIT ?",
            params![offset, mark as i64, limit],
            |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)),
        )
    }

    /// Gives the file's space back if it holds nothing.
    pub fn close_if_empty(&mut self) -> Result<()> {
        if self.is_empty()
            && self
                .find("SELECT 1 FROM rows LIMIT 1", [], |_| Ok(()))?
                .is_none()
        {
            *self = Self::default();
        }
        Ok(())
    }

    fn run(&mut self, statement: &str, values: impl Params) -> Result<usize> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(scratch::open(SCHEMA)?),
        };
        file.prepare_cached(statement)?.execute(values)
    }

    fn find<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(file) = &self.file else {
            return Ok(None);
        };
        file.prepare_cached(query)?
            .query_row(values, read)
            .optional()
    }

    fn all<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Some(file) = &self.file else {
            return Ok(Vec::new());
        };
        file.prepare_cached(query)?
            .query_map(values, read)?
            .collect()
    }
}

fn slip_of(row: &Row) -> Result<Slip> {
    Ok(Slip {
        offset: row.get(0)?,
        mark: row.get::<_, i64>(1)? as u64,
        rank: row.get::<_, i64>(2)? as u64,
        key: row.get::<_, Option<i64>>(3)?.map(|key| key as u64),
        due_ms: row.get(4)?,
        tries: serde_json::from_str(row.get_ref(5)?.as_str()?).expect("we wrote it"),
    })
}

fn text_of(tries: &Tries) -> String {
    serde_json::to_string(tries).expect("numbers and flags are always JSON")
}
