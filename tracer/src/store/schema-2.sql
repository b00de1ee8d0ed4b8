-- Format 2 only adds to format 1, so the migration is small however large the store is.
-- `records` and `postings` become the shelf of real changes; see shelf.rs. `shared` and `watches`
-- get no new rows, and empty as format 1's records are pruned.

CREATE TABLE records_routine (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, body BLOB NOT NULL) STRICT;
CREATE INDEX records_routine_by_time ON records_routine (time);
CREATE TABLE postings_routine (posting INTEGER PRIMARY KEY) STRICT;

CREATE TABLE records_noise (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, body BLOB NOT NULL) STRICT;
CREATE INDEX records_noise_by_time ON records_noise (time);
CREATE TABLE postings_noise (posting INTEGER PRIMARY KEY) STRICT;

-- A row here has the number of the first record that was folded into it.
CREATE TABLE records_counts (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, body BLOB NOT NULL) STRICT;
CREATE INDEX records_counts_by_time ON records_counts (time);
CREATE TABLE postings_counts (posting INTEGER PRIMARY KEY) STRICT;

-- What the records of one shelf share, as the JSON of a `Part` of disk.rs. No record after `last_seq` uses it.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    shelf TEXT NOT NULL,
    digest BLOB NOT NULL,
    last_seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (shelf, digest)
) STRICT;
CREATE INDEX parts_by_use ON parts (shelf, last_seq);
-- Its ids go on from those of `shared`, so that an id is in one of the two tables only.
INSERT INTO sqlite_sequence SELECT 'parts', seq FROM sqlite_sequence WHERE name = 'shared';

-- The newest state of each coverage record. `declaration` is the JSON of a `Declaration` of disk.rs.
CREATE TABLE coverage (
    id BLOB PRIMARY KEY,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    ended TEXT,
    declaration TEXT NOT NULL
) STRICT;

-- Until when records of each kind are missing from a lesser shelf; see `Dropped` in shelf.rs.
CREATE TABLE dropped (kind TEXT PRIMARY KEY, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- For each minute in which a long request ended, when the earliest of those began.
CREATE TABLE long_requests (minute INTEGER PRIMARY KEY, began INTEGER NOT NULL) STRICT;

-- The last of format 1's records, which are not in `long_requests` and use `shared`.
INSERT INTO marks SELECT 'format_1_last_seq', seq FROM records ORDER BY seq DESC LIMIT 1;
INSERT INTO marks SELECT 'format_1_last_time', time FROM records ORDER BY time DESC LIMIT 1;
