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
