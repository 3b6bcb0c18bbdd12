//! Scratch files, in which a process indexes a compacted topic with bounded memory.

use rusqlite::{Connection, Result};

/// What to say before an error of such a file.
pub const FAULT: &str =
    "cannot use a scratch file; point TMPDIR at a folder that is writable and has room";

/// An SQLite database that nobody else sees, and that vanishes when it is closed or the process ends.
///
/// It becomes a file, under `TMPDIR`, only when it outgrows its cache. Nothing in it must survive a crash, so it has no
/// journal, and one transaction that never ends.
pub fn open(schema: &str) -> Result<Connection> {
    let file = Connection::open("")?;
    file.set_prepared_statement_cache_capacity(32);
    file.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2048; BEGIN;",
    )?;
    // Each sink may have a file for each partition. Past this many bytes in the whole process, their caches stop growing.
    file.pragma_update(None, "soft_heap_limit", 96 << 20)?;
    file.execute_batch(schema)?;
    Ok(file)
}

/// Fails if no file can be made. A worker would otherwise learn of that only once much is parked.
pub fn check() -> Result<()> {
    let outgrows_cache = "PRAGMA cache_size = 1; CREATE TABLE test AS SELECT zeroblob(200000)";
    open(outgrows_cache).map(drop)
}
