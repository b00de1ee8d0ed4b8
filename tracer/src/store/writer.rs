//! Appends batches, one transaction each.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use ahash::{HashMap, HashSet};
use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior, params};

use super::{FILE, Limits, Shelf, marks, migrations, open_read_only, parts, replace, shelver::Shelver};
use crate::{
    pipeline::Batch,
    record::{End, Record, Stretch, Time},
};

pub struct Writer {
    pub db: Connection,
    pub next_seq: i64,
    pub shelver: Shelver,
    /// The groups of each resource that is in the table `resources`.
    resources: HashMap<String, HashSet<String>>,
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
        db.set_prepared_statement_cache_capacity(128);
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
        Ok(Self { db, next_seq, shelver: Shelver::new(limits), resources: HashMap::default() })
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

/// Remembers the types that really exist, so that queries know them with no cluster at hand.
fn note_resource(db: &Connection, known: &mut HashMap<String, HashSet<String>>, record: &Record) -> Result<()> {
    let asked = record
        .request()
        .filter(|request| request.succeeded())
        .and_then(|request| request.object.as_ref())
        .filter(|object| !object.name.is_empty())
        .map(|object| (&object.group, &object.resource, object.stored_namespace()));
    let stored = record.effects().first().map(|effect| &effect.object);
    let stored = stored.map(|object| (&object.group, &object.resource, object.namespace.as_str()));
    if let Some((group, resource, namespace)) = stored.or(asked)
        && !known.get(resource).is_some_and(|groups| groups.contains(group))
    {
        known.entry(resource.clone()).or_default().insert(group.clone());
        let sql = "INSERT OR REPLACE INTO resources VALUES (?, ?, ?)";
        db.prepare_cached(sql)?.execute(params![group, resource, !namespace.is_empty()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        record::{Client, Request},
        store::shelver::{PART_OVERHEAD, ROW_OVERHEAD},
    };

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
