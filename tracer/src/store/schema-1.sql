-- Times are microseconds since 1970.

-- `body` is a `Row` of codec.rs. A gap's time is its end.
CREATE TABLE records (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, body BLOB NOT NULL) STRICT;
CREATE INDEX records_by_time ON records (time);

-- The index by object and by user; see keys.rs.
CREATE TABLE postings (posting INTEGER PRIMARY KEY) STRICT;

-- Identities and clients that records share, as JSON. `segment` is the last one that uses it.
CREATE TABLE shared (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    segment INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX shared_by_segment ON shared (segment);

-- Every request between `since` and `until` was seen, but for gaps. `alive` is the last sign
-- of life of a watch that has not ended.
CREATE TABLE watches (
    since INTEGER NOT NULL,
    origin TEXT NOT NULL,
    policy TEXT NOT NULL,
    until INTEGER NOT NULL,
    alive INTEGER,
    PRIMARY KEY (since, origin)
) STRICT, WITHOUT ROWID;

CREATE TABLE resources (
    api_group TEXT NOT NULL,
    resource TEXT NOT NULL,
    namespaced INTEGER NOT NULL,
    PRIMARY KEY (api_group, resource)
) STRICT, WITHOUT ROWID;

-- `next_seq`, `kept_since` (nothing older is sure to be here), and how far each exporter has got.
CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
