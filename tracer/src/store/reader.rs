//! Reads a store, also while it is written. No read stays open between calls.

use std::{
    collections::HashMap,
    fs::File,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Params, params};
use serde::{Deserialize, Serialize};

use super::{
    FILE, LOCK, Refused,
    codec::{self, Shared},
    is_corruption,
    keys::{self, Key},
    open_read_only,
    writer::mark,
};
use crate::{
    k8s::resources::Resource,
    record::{Origin, Record, Time},
};

/// A running writer reports at least once a second, and its commit may wait a little.
const SILENCE: Duration = Duration::from_secs(5);
const CACHED_SHARED: usize = 4096;

/// A record's place in the order by time.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Cursor {
    pub time: i64,
    pub seq: i64,
}

/// A stretch for which one capture was recording.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Watched {
    pub origin: Origin,
    pub policy: String,
    pub since: Time,
    /// `None` while it goes on.
    pub until: Option<Time>,
}

pub struct Reader {
    folder: PathBuf,
    db: Connection,
    shared: HashMap<i64, Shared>,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        ensure!(
            super::exists(folder),
            "there is no store in {}; run `whodid agent` or `whodid proxy` first, or name its --data-dir",
            folder.display()
        );
        let (db, version) = open_read_only(folder).map_err(|error| match error {
            _ if error.is::<Refused>() => error,
            _ if is_corruption(&error) => {
                error.context(format!("{} is corrupt; the next capture will set it aside", path.display()))
            }
            _ => error.context(format!("cannot read {}; only its owner may, so try sudo", path.display())),
        })?;
        ensure!(version > 0, "{} is still empty", path.display());
        Ok(Self { folder: folder.into(), db, shared: HashMap::new() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn records(&mut self, selection: &str, parameters: impl Params) -> Result<Vec<(Cursor, Record)>> {
        let Self { db, shared, folder } = self;
        if shared.len() > CACHED_SHARED {
            shared.clear();
        }
        let mut lookup = |id: i64| -> Result<Shared> {
            if let Some(known) = shared.get(&id) {
                return Ok(known.clone());
            }
            let json: String =
                db.prepare_cached("SELECT body FROM shared WHERE id = ?")?.query_row([id], |row| row.get(0))?;
            Ok(shared.entry(id).or_insert(serde_json::from_str(&json)?).clone())
        };
        let mut statement = db.prepare_cached(&format!("SELECT time, seq, body FROM records {selection}"))?;
        let rows = statement.query_and_then(parameters, |row| -> Result<_> {
            let cursor = Cursor { time: row.get(0)?, seq: row.get(1)? };
            Ok((cursor, codec::decode(Time(cursor.time), row.get_ref(2)?.as_blob()?, &mut lookup)?))
        })?;
        rows.collect::<Result<_>>().with_context(|| format!("{} is damaged", folder.join(FILE).display()))
    }

    /// The next records by time.
    pub fn after(&mut self, cursor: Cursor, until: Time, limit: u32) -> Result<Vec<(Cursor, Record)>> {
        let selection = "WHERE time BETWEEN ?1 AND ?3 AND (time > ?1 OR seq > ?2) ORDER BY time, seq LIMIT ?4";
        self.records(selection, params![cursor.time, cursor.seq, until.0, limit])
    }

    /// The next records in the order in which they were written.
    pub fn written_after(&mut self, seq: i64, limit: u32) -> Result<Vec<(Cursor, Record)>> {
        self.records("WHERE seq > ? ORDER BY seq LIMIT ?", params![seq, limit])
    }

    /// `None` if it has been pruned since.
    pub fn at(&mut self, cursor: Cursor) -> Result<Option<Record>> {
        Ok(self.records("WHERE seq = ?", [cursor.seq])?.pop().map(|(_, record)| record))
    }

    pub fn last_seq(&self) -> Result<i64> {
        Ok(mark(&self.db, "next_seq")?.unwrap_or(1) - 1)
    }

    /// The numbers among which a period's records are. This reads the period's whole index.
    pub fn seqs_between(&self, since: Time, until: Time) -> Result<RangeInclusive<i64>> {
        let sql = "SELECT coalesce(min(seq), 1), coalesce(max(seq), 0) FROM records WHERE time BETWEEN ? AND ?";
        Ok(self.db.query_row(sql, [since.0, until.0], |row| Ok(row.get(0)?..=row.get(1)?))?)
    }

    /// Every record `among` these that may have one of `keys`, by time. `None` if there are more than `limit`.
    pub fn find(&self, keys: &[Key], among: RangeInclusive<i64>, limit: usize) -> Result<Option<Vec<Cursor>>> {
        let _snapshot = self.db.unchecked_transaction()?;
        let first: Option<i64> = self.db.query_row("SELECT min(seq) FROM records", [], |row| row.get(0))?;
        let mut postings = self.db.prepare_cached("SELECT posting FROM postings WHERE posting BETWEEN ? AND ?")?;
        let mut seqs = vec![];
        let (first, last) = (first.unwrap_or(i64::MAX).max(*among.start()), self.last_seq()?.min(*among.end()));
        for segment in keys::segment(first)..=keys::segment(last) {
            for key in keys {
                for posting in postings.query_map(key.postings(segment).into_inner(), |row| row.get(0))? {
                    seqs.extend(Some(keys::seq_of(posting?)).filter(|seq| among.contains(seq)));
                }
            }
            if seqs.len() > limit {
                return Ok(None);
            }
        }
        let mut times = self.db.prepare_cached(
            "SELECT time, seq FROM records WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY time, seq",
        )?;
        let found = times
            .query_map([serde_json::to_string(&seqs)?], |row| Ok(Cursor { time: row.get(0)?, seq: row.get(1)? }))?;
        Ok(Some(found.collect::<Result<_, _>>()?))
    }

    /// Nothing from before this time is sure to be here.
    pub fn kept_since(&self) -> Result<Time> {
        Ok(Time(mark(&self.db, "kept_since")?.unwrap_or(0)))
    }

    pub fn watches(&self) -> Result<Vec<Watched>> {
        let is_written = File::open(self.folder.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let mut statement =
            self.db.prepare("SELECT origin, policy, since, until, alive FROM watches ORDER BY since")?;
        let rows = statement.query_and_then([], |row| {
            let goes_on = is_written
                && row.get::<_, Option<i64>>(4)?.is_some_and(|alive| Time::now().since(Time(alive)) < SILENCE);
            let (since, until) = (Time(row.get(2)?), (!goes_on).then_some(Time(row.get(3)?)));
            Ok(Watched { origin: serde_json::from_str(row.get_ref(0)?.as_str()?)?, policy: row.get(1)?, since, until })
        })?;
        rows.collect()
    }

    pub fn resources(&self) -> Result<Vec<Resource>> {
        let mut statement = self.db.prepare("SELECT api_group, resource, namespaced FROM resources")?;
        let rows = statement.query_map([], |row| {
            Ok(Resource { group: row.get(0)?, plural: row.get(1)?, namespaced: row.get(2)?, ..Resource::default() })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
