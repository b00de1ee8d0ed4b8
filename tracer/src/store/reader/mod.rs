//! Reads a store, also while it is written. No read stays open between calls.

mod segments;
mod sweep;
mod waiting;

use std::{
    fs::File,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Params, params};
use uuid::Uuid;

pub use self::sweep::{Piece, Place, Sweep};
use self::{
    segments::{LOOKUPS_BEFORE_READING, Segments},
    waiting::Waiting,
};
use super::{
    ASKERS_LOCK, Dropped, FILE, LONG_REQUEST, OpenRefused, Shelf, WRITER_LOCK, format, is_corruption,
    keys::{self, Key},
    marks, minute, open_read_only, parts,
    rows::{Entry, Position, RowReader},
};
use crate::{
    k8s::resources::Resource,
    record::{End, Stretch, Time},
};

/// Format 1 does not note long requests. This is far above the server's own limit of a minute.
const FORMAT_1_LONGEST_REQUEST: Duration = Duration::from_secs(900);
/// One read stops once its rows hold this much.
const READ_BYTES: usize = 1 << 20;

pub struct Reader {
    folder: PathBuf,
    db: Connection,
    rows: RowReader,
    /// For each of [`Shelf::ALL`].
    segments: [Segments; 4],
    lookups: usize,
    waiting: Waiting,
}

/// The coverage records, oldest first.
pub struct StoredCoverage {
    pub stretches: Vec<Stretch>,
    /// How many rows did not decode.
    pub unreadable: u64,
    /// Whether a capture has the store open for writing.
    pub is_written: bool,
}

/// Tells the writer, for as long as it lives, that a question waits for the newest records.
pub struct Hurry {
    _lock: File,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        ensure!(
            !folder.is_file(),
            "{} is a file, and --data-dir takes a store's folder; for a log, use --audit-log",
            folder.display()
        );
        ensure!(
            super::exists(folder),
            "there is no store in {}; run `whodid agent`, `whodid proxy` or `whodid import` first, or name its --data-dir",
            folder.display()
        );
        let db = open_read_only(folder).map_err(|error| match error {
            _ if error.is::<OpenRefused>() => error,
            _ if is_corruption(&error) => {
                error.context(format!("{} is corrupt; the next capture will set it aside", path.display()))
            }
            _ => error.context(format!("cannot read {}; only its owner may, so try sudo", path.display())),
        })?;
        ensure!(format(&db)? > 0, "{} is still empty", path.display());
        db.set_prepared_statement_cache_capacity(96);
        Ok(Self {
            folder: folder.into(),
            db,
            rows: RowReader::default(),
            segments: Default::default(),
            lookups: 0,
            waiting: Waiting::default(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `None` if no writer of this format has been here.
    pub fn hurry_the_writer(&self) -> Option<Hurry> {
        let lock = File::open(self.folder.join(ASKERS_LOCK)).ok()?;
        lock.try_lock_shared().ok().map(|()| Hurry { _lock: lock })
    }

    /// It is asked each time, since a capture may migrate the store while it is open here.
    fn is_format_1(&self) -> Result<bool> {
        Ok(format(&self.db)? == 1)
    }

    fn shelves(&self) -> Result<&'static [Shelf]> {
        Ok(if self.is_format_1()? { &[Shelf::Changes] } else { &Shelf::ALL })
    }

    /// One `SELECT` of `columns` over every shelf.
    fn select(&self, columns: &str, condition: &str) -> Result<String> {
        let select = |shelf: &Shelf| format!("SELECT {columns} FROM records{} WHERE {condition}", shelf.suffix());
        Ok(self.shelves()?.iter().map(select).collect::<Vec<_>>().join(" UNION ALL "))
    }

    fn entries(&mut self, condition: &str, order: &str, parameters: impl Params) -> Result<Vec<Entry>> {
        let sql = format!("{} ORDER BY {order}", self.select("time, seq, body", condition)?);
        let entries = self.rows.read(&self.db, &sql, parameters, READ_BYTES);
        entries.with_context(|| format!("{} is damaged", self.folder.join(FILE).display()))
    }

    /// The next records by time.
    pub fn after(&mut self, position: Position, until: Time, limit: u32) -> Result<Vec<Entry>> {
        let condition = "time BETWEEN ?1 AND ?3 AND (time > ?1 OR seq > ?2)";
        self.entries(condition, "time, seq LIMIT ?4", params![position.time.0, position.seq, until.0, limit])
    }

    /// The records before `position`, newest first.
    pub fn before(&mut self, position: Position, since: Time, limit: u32) -> Result<Vec<Entry>> {
        let condition = "time BETWEEN ?3 AND ?1 AND (time < ?1 OR seq < ?2)";
        self.entries(condition, "time DESC, seq DESC LIMIT ?4", params![position.time.0, position.seq, since.0, limit])
    }

    /// The next records in the order in which they were written.
    pub fn written_after(&mut self, seq: i64, limit: u32) -> Result<Vec<Entry>> {
        self.entries("seq > ?1", "seq LIMIT ?2", params![seq, limit])
    }

    /// The first of the records at `positions`, in that order. One that has been pruned since is left out.
    pub fn at(&mut self, positions: &[Position]) -> Result<Vec<Entry>> {
        let sql = self.select("time, seq, body", "seq = ?1")?;
        let _snapshot = self.db.unchecked_transaction()?;
        let mut entries = vec![];
        let mut bytes = 0;
        for position in positions {
            // A count that has taken a record's number is not at its place in time.
            for entry in self.rows.read(&self.db, &sql, [position.seq], READ_BYTES)? {
                bytes += entry.bytes;
                entries.push(Entry { position: *position, ..entry });
            }
            if bytes >= READ_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    /// The records that gave way to those with these numbers.
    pub(super) fn replaced_by(&mut self, later: RangeInclusive<i64>) -> Result<Vec<Entry>> {
        let sql = self.select("time, seq, body", "seq IN (SELECT seq FROM replaced WHERE by_seq BETWEEN ?1 AND ?2)")?;
        self.rows.read(&self.db, &sql, [later.start(), later.end()], usize::MAX)
    }

    pub fn last_seq(&self) -> Result<i64> {
        Ok(marks::get(&self.db, marks::NEXT_SEQ)?.unwrap_or(1) - 1)
    }

    /// No request that was still open at `time` arrived before the time that this gives.
    pub fn earliest_open_at(&self, time: Time) -> Result<Time> {
        let long_ago = time.minus(FORMAT_1_LONGEST_REQUEST);
        if self.is_format_1()? {
            return Ok(long_ago);
        }
        let reaches_format_1 = self.time_mark(marks::FORMAT_1_LAST_TIME)?.is_some_and(|last| long_ago <= last);
        let usual = if reaches_format_1 { long_ago } else { time.minus(LONG_REQUEST) };
        let mut long = self.db.prepare_cached("SELECT min(began) FROM long_requests WHERE minute >= ?")?;
        Ok(long
            .query_row([minute(time)], |row| row.get::<_, Option<i64>>(0))?
            .map_or(usual, |began| usual.min(Time(began))))
    }

    /// The numbers among which a period's records are. This reads the period's whole index.
    pub fn seqs_between(&self, since: Time, until: Time) -> Result<RangeInclusive<i64>> {
        let seqs = self.select("seq", "time BETWEEN ?1 AND ?2")?;
        let sql = format!("SELECT coalesce(min(seq), 1), coalesce(max(seq), 0) FROM ({seqs})");
        Ok(self.db.query_row(&sql, [since.0, until.0], |row| Ok(row.get(0)?..=row.get(1)?))?)
    }

    /// Every record `among` these that may have one of `keys`, by time. `None` if there are more than `limit`.
    pub fn find(&mut self, keys: &[Key], among: RangeInclusive<i64>, limit: usize) -> Result<Option<Vec<Position>>> {
        self.lookups += 1;
        if self.lookups == LOOKUPS_BEFORE_READING {
            // Lookups land all over the store, and this keeps the inner pages of its trees.
            self.db.execute_batch("PRAGMA cache_size = -16384")?;
        }
        let _snapshot = self.db.unchecked_transaction()?;
        let mut found = vec![];
        let is_format_3 = format(&self.db)? >= 3;
        if is_format_3 {
            self.waiting.catch_up(&self.db)?;
        }
        for (at, (shelf, segments)) in self.shelves()?.iter().zip(&mut self.segments).enumerate() {
            let suffix = shelf.suffix();
            let ends = format!("SELECT (SELECT min(seq) FROM records{suffix}), (SELECT max(seq) FROM records{suffix})");
            let ends = self
                .db
                .prepare_cached(&ends)?
                .query_row([], |row| Ok(row.get::<_, Option<i64>>(0)?.zip(row.get::<_, Option<i64>>(1)?)))?;
            let Some((first, last)) = ends else { continue };
            let mut postings = self
                .db
                .prepare_cached(&format!("SELECT posting FROM postings{suffix} WHERE posting BETWEEN ? AND ?"))?;
            let mut seqs = vec![];
            if is_format_3 && self.lookups > LOOKUPS_BEFORE_READING {
                segments.catch_up(&self.db, *shelf)?;
            }
            for key in keys {
                for segment in segments.with(*key, &(first.max(*among.start())..=last.min(*among.end()))) {
                    for posting in postings.query_map(key.postings(segment).into_inner(), |row| row.get(0))? {
                        seqs.extend(Some(keys::seq_of(posting?)).filter(|seq| among.contains(seq)));
                    }
                    seqs.extend(self.waiting.find(at, *key, segment).filter(|seq| among.contains(seq)));
                    if found.len() + seqs.len() > limit {
                        return Ok(None);
                    }
                }
            }
            let sql = format!("SELECT time, seq FROM records{suffix} WHERE seq IN (SELECT value FROM json_each(?))");
            let mut times = self.db.prepare_cached(&sql)?;
            let position = |row: &rusqlite::Row| Ok(Position { time: Time(row.get(0)?), seq: row.get(1)? });
            for position in times.query_map([serde_json::to_string(&seqs)?], position)? {
                found.push(position?);
            }
        }
        found.sort_unstable();
        Ok(Some(found))
    }

    fn time_mark(&self, name: &str) -> Result<Option<Time>> {
        Ok(marks::get(&self.db, name)?.map(Time))
    }

    /// Nothing from before this time is sure to be here.
    pub fn kept_since(&self) -> Result<Time> {
        Ok(self.time_mark(marks::KEPT_SINCE)?.unwrap_or_default())
    }

    /// When this store was made or migrated. `None` for one of format 1.
    pub(super) fn created(&self) -> Result<Option<Time>> {
        self.time_mark(marks::CREATED)
    }

    pub(super) fn mark(&self, name: &str) -> Result<Option<i64>> {
        marks::get(&self.db, name)
    }

    /// The retention that the store was meant to have, if it is its size that ends it sooner.
    pub fn retention_cut_short(&self) -> Result<Option<Duration>> {
        let retention = self.mark(marks::RETENTION)?.map(|seconds| Duration::from_secs(seconds.cast_unsigned()));
        let cut = self.time_mark(marks::CUT_BY_SIZE)?;
        Ok(retention.filter(|retention| cut.is_some_and(|cut| Time::now().since(cut) < *retention)))
    }

    /// What the lesser shelves have lost for size.
    pub fn dropped(&self) -> Result<Vec<Dropped>> {
        if self.is_format_1()? {
            return Ok(vec![]);
        }
        let mut statement = self.db.prepare_cached("SELECT kind, until FROM dropped")?;
        let rows = statement.query_and_then([], |row| {
            let kind = serde_json::from_str(row.get_ref(0)?.as_str()?);
            Ok(Dropped { kind: kind.unwrap_or(super::DroppedKind::of(Shelf::Routine, None)), until: Time(row.get(1)?) })
        })?;
        rows.collect()
    }

    pub fn coverage(&self) -> Result<StoredCoverage> {
        // A stretch that was never ended goes on only while its writer lives.
        let is_written = File::open(self.folder.join(WRITER_LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let mut rows = vec![];
        let mut watches = self.db.prepare_cached("SELECT since, until, origin, policy, alive IS NULL FROM watches")?;
        for row in watches.query_map([], |row| Ok(format_1_stretch(row)))? {
            rows.push(row?);
        }
        if !self.is_format_1()? {
            let mut coverage = self.db.prepare_cached("SELECT since, until, id, declaration, ended FROM coverage")?;
            for row in coverage.query_map([], |row| Ok(stretch(row)))? {
                rows.push(row?);
            }
        }
        let unreadable = rows.iter().filter(|row| row.is_err()).count() as u64;
        let close =
            |stretch: Stretch| Stretch { end: stretch.end.or((!is_written).then_some(End::Stopped)), ..stretch };
        let mut stretches: Vec<_> = rows.into_iter().flatten().map(close).collect();
        stretches.sort_by_key(|stretch| stretch.from);
        Ok(StoredCoverage { stretches, unreadable, is_written })
    }

    pub fn resources(&self) -> Result<Vec<Resource>> {
        let mut statement = self.db.prepare("SELECT api_group, resource, namespaced FROM resources")?;
        let rows = statement.query_map([], |row| {
            Ok(Resource { group: row.get(0)?, plural: row.get(1)?, namespaced: row.get(2)?, ..Resource::default() })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The names of up to `limit` identities that records refer to, the newest first.
    pub fn user_names(&self, limit: u32) -> Result<Vec<String>> {
        let mut names = vec![];
        for table in if self.is_format_1()? { &["shared"][..] } else { &["parts", "shared"] } {
            let sql = format!("SELECT body FROM {table} WHERE body LIKE '{{\"Identity\"%' ORDER BY id DESC LIMIT ?");
            for json in self.db.prepare(&sql)?.query_map([limit], |row| row.get::<_, String>(0))? {
                if let Ok(parts::Part::Identity(identity)) = parts::Part::from_json(&json?) {
                    names.extend(
                        identity
                            .user
                            .iter()
                            .chain(&identity.impersonated)
                            .flat_map(|user| user.names())
                            .map(String::from),
                    );
                }
            }
        }
        Ok(names)
    }
}

fn stretch(row: &rusqlite::Row) -> Result<Stretch> {
    let id = Uuid::from_slice(row.get_ref(2)?.as_blob()?)?;
    parts::stretch(
        id,
        row.get_ref(3)?.as_str()?,
        Time(row.get(0)?),
        Time(row.get(1)?),
        row.get_ref(4)?.as_str_or_null()?,
    )
}

fn format_1_stretch(row: &rusqlite::Row) -> Result<Stretch> {
    let origin = parts::decode_origin(serde_json::from_str(row.get_ref(2)?.as_str()?)?)?;
    let end = row.get::<_, bool>(4)?.then_some(End::Stopped);
    Ok(Stretch::of_first_release(origin, row.get_ref(3)?.as_str()?, Time(row.get(0)?), Time(row.get(1)?), end))
}
