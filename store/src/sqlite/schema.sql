CREATE TABLE IF NOT EXISTS documents (
  collection TEXT NOT NULL,
  id TEXT NOT NULL,
  owner TEXT NOT NULL,
  state TEXT NOT NULL,
  created INTEGER NOT NULL,
  due INTEGER,
  revision INTEGER NOT NULL,
  body TEXT NOT NULL,
  UNIQUE (collection, id)
);
CREATE INDEX IF NOT EXISTS documents_by_due ON documents (collection, due, id) WHERE due IS NOT NULL;
CREATE INDEX IF NOT EXISTS documents_by_age ON documents (collection, created, id, state, owner);

CREATE TABLE IF NOT EXISTS types (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

-- `place` follows the event's time, so every index gives its matches newest first with no sorting.
CREATE TABLE IF NOT EXISTS entries (
  place INTEGER PRIMARY KEY,
  key BLOB NOT NULL UNIQUE,
  time INTEGER NOT NULL,
  stored INTEGER NOT NULL,
  type INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_arrival ON entries (stored);

-- Apart from `entries`, so that counting reads no events.
CREATE TABLE IF NOT EXISTS events (
  place INTEGER PRIMARY KEY,
  "case" TEXT,
  activity INTEGER NOT NULL,
  position TEXT,
  json TEXT NOT NULL
);

CREATE VIRTUAL TABLE IF NOT EXISTS finder USING fts5 (words, terms, content = '', contentless_delete = 1);
