//! Appends batches, one transaction each.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use ring::digest::{SHA256, digest};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{
    FILE,
    codec::{self, Shared},
    keys::{self, Key},
    migrations, open_read_only,
};
use crate::{
    record::{Record, Time},
    sink::Batch,
};

/// Of JSON. Past this the memory of shared values starts again.
const SHARED_BYTES: usize = 4 << 20;

pub struct Writer {
    pub db: Connection,
    pub next_seq: i64,
    /// Each value's id, and the last segment that uses it.
    shared: HashMap<Shared, (i64, i64)>,
    shared_bytes: usize,
    resources: HashSet<(String, String)>,
}

pub fn mark(db: &Connection, name: &str) -> Result<Option<i64>> {
    Ok(db.prepare_cached("SELECT value FROM marks WHERE name = ?")?.query_row([name], |row| row.get(0)).optional()?)
}

/// A mark only moves forward.
pub fn raise_mark(db: &Connection, name: &str, value: i64) -> Result<()> {
    db.prepare_cached("INSERT INTO marks VALUES (?, ?) ON CONFLICT DO UPDATE SET value = max(value, excluded.value)")?
        .execute(params![name, value])?;
    Ok(())
}

impl Writer {
    /// The caller holds the folder's lock.
    pub fn open(folder: &Path, wal_bytes: u64) -> Result<Self> {
        // SQLite gives its other files this one's mode. Closing a second descriptor would drop
        // this process's SQLite locks, so it is opened here only when it is new.
        if !folder.join(FILE).exists() {
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(FILE))?;
        }
        open_read_only(folder)?;
        let mut db = Connection::open(folder.join(FILE))?;
        db.busy_timeout(Duration::from_secs(2))?;
        db.set_prepared_statement_cache_capacity(32);
        // With NORMAL a commit survives a kill, and waits for no fsync on the disk that etcd uses.
        db.execute_batch(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -4096; PRAGMA journal_size_limit = {wal_bytes}; PRAGMA wal_autocheckpoint = {};",
            wal_bytes / 2 / 4096
        ))?;
        migrations().to_latest(&mut db)?;
        // A watch may be older than this file, if that replaced a corrupt or deleted one.
        db.execute("INSERT OR IGNORE INTO marks VALUES ('kept_since', ?)", [Time::now().0])?;
        db.execute("UPDATE watches SET alive = NULL WHERE alive IS NOT NULL", [])?;
        let next_seq = mark(&db, "next_seq")?.unwrap_or(1);
        Ok(Self { db, next_seq, shared: HashMap::new(), shared_bytes: 0, resources: HashSet::new() })
    }

    pub fn last_watched(&self) -> Result<Option<Time>> {
        Ok(self.db.query_row("SELECT max(until) FROM watches", [], |row| row.get::<_, Option<i64>>(0))?.map(Time))
    }

    /// After an error this writer must be dropped, since it remembers what was rolled back.
    pub fn append(&mut self, batch: &Batch, policy: &str) -> Result<()> {
        let Self { db, next_seq, shared, shared_bytes, resources } = self;
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let (mut postings, mut keys) = (Vec::with_capacity(batch.records.len() * 2), vec![]);
        let mut insert = db.prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?;
        for record in &batch.records {
            let (seq, segment) = (*next_seq, keys::segment(*next_seq));
            if *shared_bytes > SHARED_BYTES {
                (*shared, *shared_bytes) = Default::default();
            }
            let body = codec::encode(record, |value| {
                // The row is gone if all that used it were pruned.
                let renew = "UPDATE shared SET segment = ? WHERE id = ?";
                if let Some((id, last)) = shared.get_mut(&value)
                    && (*last == segment || db.prepare_cached(renew)?.execute([segment, *id])? == 1)
                {
                    *last = segment;
                    return Ok(*id);
                }
                let json = serde_json::to_string(&value)?;
                *shared_bytes += json.len();
                let sql = "INSERT INTO shared (digest, segment, body) VALUES (?, ?, ?)
                           ON CONFLICT DO UPDATE SET segment = excluded.segment RETURNING id";
                let id = db
                    .prepare_cached(sql)?
                    .query_row(params![digest(&SHA256, json.as_bytes()).as_ref(), segment, json], |row| row.get(0))?;
                shared.insert(value, (id, segment));
                Ok(id)
            })?;
            let time = if let Record::Gap(gap) = &**record { gap.to } else { record.time() };
            insert.execute(params![seq, time.0, body])?;
            Key::all_of(record, &mut keys);
            postings.extend(keys.iter().map(|key| key.posting(seq)));
            note_resource(&db, resources, record)?;
            *next_seq += 1;
        }
        drop(insert);

        postings.sort_unstable();
        db.prepare_cached("INSERT INTO postings SELECT value FROM json_each(?)")?
            .execute([serde_json::to_string(&postings)?])?;
        for watch in &batch.watches {
            let sql = "INSERT INTO watches VALUES (?, ?, ?, ?, ?)
                       ON CONFLICT DO UPDATE SET until = excluded.until, alive = excluded.alive";
            db.prepare_cached(sql)?.execute(params![
                watch.since.0,
                serde_json::to_string(&watch.origin)?,
                policy,
                watch.until.0,
                watch.goes_on.then(|| Time::now().0)
            ])?;
        }
        if !batch.records.is_empty() {
            raise_mark(&db, "next_seq", *next_seq)?;
        }
        Ok(db.commit()?)
    }
}

/// Remembers the types that really exist, so that queries know them with no cluster at hand.
fn note_resource(db: &Connection, known: &mut HashSet<(String, String)>, record: &Record) -> Result<()> {
    let asked = record
        .request()
        .filter(|request| request.succeeded())
        .and_then(|request| request.object.as_ref())
        .filter(|object| !object.name.is_empty());
    let Some(object) = record.effects().first().map(|effect| effect.object.clone()).or_else(|| Some(asked?.key()))
    else {
        return Ok(());
    };
    let name = (object.group, object.resource);
    if !known.contains(&name) {
        db.prepare_cached("INSERT OR REPLACE INTO resources VALUES (?, ?, ?)")?.execute(params![
            name.0,
            name.1,
            !object.namespace.is_empty()
        ])?;
        known.insert(name);
    }
    Ok(())
}
