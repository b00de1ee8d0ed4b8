//! Appends batches, one transaction each.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

// Each record's whole identity is hashed, which takes a tenth of the writer's time with the standard hasher.
use ahash::{HashMap, HashSet};
use anyhow::Result;
use ring::digest::{SHA256, digest};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{
    FILE, LONG_REQUEST, Limits, Shelf, codec,
    keys::Key,
    marks, migrations, open_read_only,
    parts::{self, Part},
    replace,
};
use crate::{
    pipeline::Batch,
    record::{End, Record, Stretch, Time},
};

/// Past this many bytes of JSON, the memory of one shelf's parts starts again.
const CACHE_BYTES: usize = 4 << 20;
/// A part that is used again is promised to at most this many further records.
const LONGEST_LEASE: i64 = 16_384;
/// Roughly what a row takes beside its body: its number, its time, and its entries in the indexes.
pub const ROW_OVERHEAD: usize = 64;
pub const PART_OVERHEAD: usize = 128;

pub struct Writer {
    pub db: Connection,
    pub next_seq: i64,
    pub shelver: Shelver,
    resources: HashSet<(String, String)>,
}

/// Puts records on shelves, and remembers which parts are there already.
#[derive(Default)]
pub struct Shelver {
    parts: HashMap<Shelf, KnownParts>,
}

#[derive(Default)]
struct KnownParts {
    leases: HashMap<Part, Lease>,
    bytes: usize,
}

/// A part's row, which stays until every record up to `last_seq` has gone from the shelf.
#[derive(Clone, Copy)]
struct Lease {
    id: i64,
    last_seq: i64,
}

impl Writer {
    /// The caller holds the folder's lock.
    pub fn open(folder: &Path, limits: &Limits) -> Result<Self> {
        // SQLite gives its other files this one's mode. Closing a second descriptor would drop
        // this process's SQLite locks, so it is opened here only when it is new.
        if !folder.join(FILE).exists() {
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(FILE))?;
        }
        open_read_only(folder)?;
        let mut db = Connection::open(folder.join(FILE))?;
        db.busy_timeout(Duration::from_secs(2))?;
        db.set_prepared_statement_cache_capacity(96);
        let log_bytes = limits.wal_bytes() / 2;
        // With NORMAL a commit survives a kill, and waits for no fsync on the disk that etcd uses.
        db.execute_batch(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -4096; PRAGMA journal_size_limit = {log_bytes}; PRAGMA wal_autocheckpoint = {};",
            log_bytes / 4096
        ))?;
        migrations().to_latest(&mut db)?;
        let start = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // A stretch may be older than this file, if the file replaced a corrupt or deleted one.
        marks::set_if_absent(&start, marks::KEPT_SINCE, Time::now().0)?;
        marks::set_if_absent(&start, marks::CREATED, Time::now().0)?;
        if let Ok(seconds) = limits.retention.as_secs().try_into() {
            marks::set(&start, marks::RETENTION, seconds)?;
        }
        // What the last writer left open ended with that writer.
        start.execute("UPDATE watches SET alive = NULL WHERE alive IS NOT NULL", [])?;
        start.execute("UPDATE coverage SET ended = ? WHERE ended IS NULL", [<&str>::from(End::Stopped)])?;
        start.commit()?;
        let next_seq = marks::get(&db, marks::NEXT_SEQ)?.unwrap_or(1);
        Ok(Self { db, next_seq, shelver: Shelver::default(), resources: HashSet::default() })
    }

    /// After an error this writer must be dropped, since it remembers what was rolled back.
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        self.append_after(batch, |_| Ok(()))
    }

    /// As [`Self::append`], with `prepare` done first in the same transaction.
    pub fn append_after(&mut self, batch: &Batch, prepare: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        prepare(&db)?;
        let first_seq = self.next_seq;
        let mut shelves = HashMap::<Shelf, Vec<_>>::default();
        for record in &batch.records {
            shelves.entry(Shelf::of(record)).or_default().push((self.next_seq, &**record));
            note_resource(&db, &mut self.resources, record)?;
            self.next_seq += 1;
        }
        for (shelf, records) in shelves {
            self.shelver.put(&db, shelf, &records)?;
        }
        for (seq, record) in (first_seq..).zip(&batch.records) {
            if let Some(earlier) = record.request().and_then(|request| request.replaces) {
                replace::mark(&db, earlier, record.time(), seq)?;
            }
        }
        batch.coverage.iter().try_for_each(|stretch| note_coverage(&db, stretch))?;
        if !batch.records.is_empty() {
            marks::raise(&db, marks::NEXT_SEQ, self.next_seq)?;
        }
        Ok(db.commit()?)
    }
}

impl Shelver {
    /// Writes each record under its number, with its postings and parts.
    pub fn put(&mut self, db: &Connection, shelf: Shelf, records: &[(i64, &Record)]) -> Result<()> {
        let suffix = shelf.suffix();
        let known = self.parts.entry(shelf).or_default();
        let oldest: Option<i64> =
            db.prepare_cached(&format!("SELECT min(seq) FROM records{suffix}"))?.query_row([], |row| row.get(0))?;
        let mut insert = db.prepare_cached(&format!("INSERT INTO records{suffix} VALUES (?, ?, ?)"))?;
        let mut postings = Vec::with_capacity(records.len() * 2);
        let mut keys = vec![];
        let mut bytes = 0;
        for (seq, record) in records {
            // A longer lease saves writes, and keeps an unused part for longer. In proportion to the shelf, both are small.
            let lease_end = seq + ((seq - oldest.unwrap_or(records[0].0)) / 8).clamp(0, LONGEST_LEASE);
            let body = codec::encode(record, |part| known.id(db, shelf, part, *seq, lease_end, &mut bytes))?;
            insert.execute(params![seq, codec::row_time(record).0, body])?;
            bytes += ROW_OVERHEAD + body.len();
            Key::all_of(record, &mut keys);
            postings.extend(keys.iter().map(|key| key.posting(*seq)));
            note_if_long(db, record)?;
        }
        postings.sort_unstable();
        db.prepare_cached(&format!("INSERT OR IGNORE INTO postings{suffix} SELECT value FROM json_each(?)"))?
            .execute([serde_json::to_string(&postings)?])?;
        marks::add(db, &marks::bytes_of(shelf), bytes.try_into()?)
    }

    /// Must be called when parts go whose leases have not run out.
    pub fn forget(&mut self, shelf: Shelf) {
        self.parts.remove(&shelf);
    }
}

impl KnownParts {
    /// The id of a part that the record `seq` uses. The size of a new row is added to `added`.
    fn id(
        &mut self,
        db: &Connection,
        shelf: Shelf,
        part: Part,
        seq: i64,
        lease_end: i64,
        added: &mut usize,
    ) -> Result<i64> {
        // A row whose lease has run out may be gone.
        let renew = "UPDATE parts SET last_seq = ? WHERE id = ?";
        if let Some(lease) = self.leases.get_mut(&part) {
            if seq <= lease.last_seq {
                return Ok(lease.id);
            } else if db.prepare_cached(renew)?.execute([lease_end, lease.id])? == 1 {
                lease.last_seq = lease_end;
                return Ok(lease.id);
            }
        }
        let json = part.to_json()?;
        self.bytes += json.len();
        if self.bytes > CACHE_BYTES {
            *self = Self::default();
        }
        let hash = digest(&SHA256, json.as_bytes());
        let sql = "UPDATE parts SET last_seq = max(last_seq, ?) WHERE shelf = ? AND digest = ? RETURNING id, last_seq";
        let stored = db.prepare_cached(sql)?.query_row(params![seq, shelf.name(), hash.as_ref()], |row| {
            Ok(Lease { id: row.get(0)?, last_seq: row.get(1)? })
        });
        let lease = match stored.optional()? {
            Some(lease) => lease,
            None => {
                *added += PART_OVERHEAD + json.len();
                let sql = "INSERT INTO parts (shelf, digest, last_seq, body) VALUES (?, ?, ?, ?)";
                let id = db.prepare_cached(sql)?.insert(params![shelf.name(), hash.as_ref(), seq, json])?;
                Lease { id, last_seq: seq }
            }
        };
        self.leases.insert(part, lease);
        Ok(lease.id)
    }
}

fn note_coverage(db: &Connection, stretch: &Stretch) -> Result<()> {
    let id = stretch.id.as_bytes();
    let ended = stretch.end.map(<&str>::from);
    let renew = "UPDATE coverage SET since = ?2, until = ?3, ended = ?4 WHERE id = ?1";
    if db.prepare_cached(renew)?.execute(params![id, stretch.from.0, stretch.to.0, ended])? == 0 {
        let values = params![id, stretch.from.0, stretch.to.0, ended, parts::declaration(stretch)?];
        db.execute("INSERT INTO coverage VALUES (?, ?, ?, ?, ?)", values)?;
    }
    Ok(())
}

/// Lets a question find a request that began long before its period, and reaches into it.
fn note_if_long(db: &Connection, record: &Record) -> Result<()> {
    let end = record.end();
    if record.is_activity() && end.since(record.time()) > LONG_REQUEST {
        let sql =
            "INSERT INTO long_requests VALUES (?, ?) ON CONFLICT DO UPDATE SET began = min(began, excluded.began)";
        db.prepare_cached(sql)?.execute([super::minute(end), record.time().0])?;
    }
    Ok(())
}

/// Remembers the types that really exist, so that queries know them with no cluster at hand.
fn note_resource(db: &Connection, known: &mut HashSet<(String, String)>, record: &Record) -> Result<()> {
    let asked = record
        .request()
        .filter(|request| request.succeeded())
        .and_then(|request| request.object.as_ref())
        .filter(|object| !object.name.is_empty())
        .map(|object| (&object.group, &object.resource, object.stored_namespace()));
    let stored = record.effects().first().map(|effect| &effect.object);
    let stored = stored.map(|object| (&object.group, &object.resource, object.namespace.as_str()));
    if let Some((group, resource, namespace)) = stored.or(asked)
        && known.insert((group.clone(), resource.clone()))
    {
        let sql = "INSERT OR REPLACE INTO resources VALUES (?, ?, ?)";
        db.prepare_cached(sql)?.execute(params![group, resource, !namespace.is_empty()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Client, Request};

    #[test]
    fn a_shelf_counts_every_part_whatever_the_numbers_of_its_records() -> Result<()> {
        for first_seq in 1..6 {
            let folder = tempfile::tempdir()?;
            let mut writer = Writer::open(folder.path(), &Limits::NONE)?;
            writer.next_seq = first_seq;
            let from_new_client = |number| {
                let client = Client { user_agent: format!("scanner/{number}"), ..Client::default() };
                Record::Request(Request { status: Some(401), client, ..Request::default() }).into()
            };
            let batch = Batch { records: (0..20).map(from_new_client).collect(), coverage: vec![] };
            writer.append(&batch)?;
            // The parts are stored already, and must not be counted twice.
            writer.shelver.forget(Shelf::Noise);
            writer.append(&batch)?;

            let sql = format!(
                "SELECT (SELECT sum({ROW_OVERHEAD} + octet_length(body)) FROM records_noise)
                      + (SELECT sum({PART_OVERHEAD} + octet_length(body)) FROM parts)"
            );
            let stored: i64 = writer.db.query_row(&sql, [], |row| row.get(0))?;
            assert_eq!(marks::get(&writer.db, &marks::bytes_of(Shelf::Noise))?, Some(stored), "from {first_seq}");
        }
        Ok(())
    }
}
