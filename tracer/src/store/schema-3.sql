-- Format 3 only adds to format 2. The records that are there already get no summaries.

-- What counting needs of all a shelf's records from `first_seq` to `last_seq`; see summary/mod.rs. It goes with
-- the first of them to be pruned. `keys` is a `KeySet` of keys.rs, `body` a `Summary` of disk.rs, and `names` a `Column`.
CREATE TABLE summaries (
    shelf TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    keys BLOB NOT NULL,
    body BLOB NOT NULL,
    names BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX summaries_by_seq ON summaries (shelf, last_seq, first_seq, earliest, latest);

-- The marks that replace.rs adds to rows, again, since a summary never changes.
CREATE TABLE replaced (seq INTEGER PRIMARY KEY, by_seq INTEGER NOT NULL) STRICT;

-- Postings that wait to go into their shelf's index, as little-endian integers; see postings.rs.
CREATE TABLE waiting_postings (last_seq INTEGER PRIMARY KEY, shelf TEXT NOT NULL, postings BLOB NOT NULL) STRICT;
